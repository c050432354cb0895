#pragma once

#include "transport/plugin/comm.h"
#include "transport/plugin/loader.h"

namespace weft::transport::plugin {

struct CloseListener {
  const Api* api;
  void operator()(void* listener) const { api->close_listener(listener); }
};
using Listening = std::unique_ptr<void, CloseListener>;

/// Fills in the handle that a peer connects to.
[[nodiscard]] Listening listen(const Context& context, const Device& device, abi::Handle& handle);

/// Makes a link's four comms: for packets and for payloads, one in each direction. Receives for packets are posted
/// ahead, and would take a payload if they shared its comm.
class Handshake {
 public:
  template <typename T>
  struct Pair {
    T packets{};
    T payloads{};
  };
  using Handles = Pair<abi::Handle>;
  struct Comms {
    Pair<std::unique_ptr<Comm>> out;
    Pair<std::unique_ptr<Comm>> in;
  };

  /// Listens.
  Handshake(const Context& context, const Device& device);

  [[nodiscard]] const Handles& handles() const { return own_; }
  /// To be called until it gives the comms. Only the first call's `peer` counts.
  std::optional<Comms> advance(const Handles& peer);

 private:
  void connect(std::unique_ptr<Comm>& comm, abi::Handle& handle) const;
  void accept(std::unique_ptr<Comm>& comm, const Listening& listener) const;

  const Context& context_;
  const Api& api_;
  const Device& device_;
  Handles own_;
  std::optional<Handles> peer_;
  Pair<Listening> listeners_;
  Comms comms_;
};

}  // namespace weft::transport::plugin
