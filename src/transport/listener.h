#pragma once

#include <poll.h>

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "transport/socket.h"

namespace weft::transport {

/// Changes whenever ranks of two builds could misunderstand each other, which includes any change to the plans.
inline constexpr std::uint32_t wire_version = 17;

/// Known only to a communicator's ranks.
using Secret = std::array<std::uint64_t, 2>;
Secret random_secret();

/// The first bytes on every connection. The layout is the same in every wire version.
struct Hello {
  static constexpr std::uint32_t weft_magic = 0x7466'6577;

  std::uint32_t magic = weft_magic;
  std::uint32_t version = wire_version;
  Secret secret{};
  std::int32_t rank = 0;
  std::uint32_t purpose = 0;  ///< for the listener's owner to define
};

/// The listener's reply to a Hello.
struct Verdict {
  std::uint32_t magic = Hello::weft_magic;
  std::uint32_t version = wire_version;
  std::uint32_t knows_secret = 0;

  /// Throws unless the caller was let in.
  void check(const std::string& peer) const;
};

/// Connects to a Listener and is let in, or throws why not.
Socket call(const SocketAddress& address, const std::string& peer, const Hello& hello, Deadline deadline,
            const DialOptions& options = {});

/// A listening socket that lets in only those who know the secret. It never waits for one caller, and remembers a
/// bounded number of them, so a stranger can neither stall nor exhaust it.
class Listener {
 public:
  struct Arrival {
    Socket socket;
    Hello hello;
  };

  Listener(const SocketAddress& address, const Secret& secret);

  [[nodiscard]] const SocketAddress& address() const { return address_; }

  /// For a listener whose address had to be known before its secret. Callers wait until `accept`.
  void set_secret(const Secret& secret) { secret_ = secret; }

  /// Also lets in those who know this second secret. They are no ranks, and the owner must only tell them things.
  void admit_readers(const Secret& secret) { readers_secret_ = secret; }
  void refuse_readers() { readers_secret_.reset(); }
  [[nodiscard]] bool is_reader(const Hello& hello) const;

  /// The next caller who knows the secret. A deadline in the past makes this a single look.
  std::optional<Arrival> accept(Deadline deadline);

  /// Adds the descriptors whose events `accept` has work for.
  void watch(std::vector<pollfd>& descriptors) const;

  /// Refuses all callers from now on.
  void close() {
    fd_ = {};
    callers_.clear();
  }

 private:
  struct Caller {
    os::Descriptor fd;
    std::string received;
  };

  std::optional<Arrival> hear(Caller& caller) const;

  os::Descriptor fd_;
  SocketAddress address_;
  Secret secret_;
  std::optional<Secret> readers_secret_;
  std::deque<Caller> callers_;
};

}  // namespace weft::transport
