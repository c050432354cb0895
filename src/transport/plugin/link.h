#pragma once

#include <condition_variable>

#include "os/wakeup.h"
#include "transport/plugin/traffic.h"
#include "transport/socket.h"

namespace weft::transport::plugin {

/// One end of a connection over a plug-in, through its whole life. An endpoint drives its traffic. The service thread
/// makes and closes its comms, and keeps it after the endpoint has gone. Thread-safe.
class Link {
 public:
  /// `service` rings the service thread.
  Link(const Context& context, const Device& device, const Registry& registry, const os::Wakeup& service,
       const Memory& fifo, bool on_gpu);

  // These do what `Endpoint` says.
  [[nodiscard]] bool has_address() const;
  [[nodiscard]] std::string address();
  void connect(std::string_view peer_address);
  void send(const Frame& frame, const Endpoint::Payload& payload);
  bool write();
  bool poll(std::vector<Frame>& arrived);
  void start_flush();
  [[nodiscard]] bool flush();
  /// Closes the comms if requests are left in flight. Throws if a payload may land even so.
  void fence();
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] std::optional<std::string> failure() const;
  [[nodiscard]] bool has_failed() const { return has_failed_; }

  /// Whether its comms were closed with requests in flight.
  [[nodiscard]] bool was_cut_off() const { return was_cut_off_; }
  [[nodiscard]] const Device& device() const { return device_; }
  /// Registers the memory ahead of its use. Returns false if the link is not live, and throws if the plug-in refuses.
  bool try_memory(const Memory& memory);
  /// Waits until the link has its comms, and registers its FIFO. Throws if it cannot.
  void await_connection(Deadline deadline);
  /// Makes the plug-in let go of the memory. If a payload still needs it, the link fails.
  void forget(const Memory& memory);
  /// Makes the plug-in let go of all memory but the link's own, and leaves the rest to the service thread.
  void abandon();

  /// What the service thread is to do next.
  enum class Need : std::uint8_t { nothing, haste, patience, removal };
  /// For the service thread. Unless `is_ending`, a link whose peer does not part stays open, since closing it could
  /// break the network's other links.
  Need tend(bool is_ending);

 private:
  enum class Phase : std::uint8_t { made, listening, connecting, live, parting, closing, closed };

  struct Address {
    std::array<char, 32> network;  ///< one plug-in must not be given another's handles
    Handshake::Handles handles;
    Traffic::Limits limits;
  };

  using Lock = std::unique_lock<std::mutex>;

  void note_failure(const std::string& cause);
  template <typename Work>
  bool while_live(const Work& work);
  void await_listening(Lock& lock);
  void cut_off(Lock& lock);
  void listen(Lock& lock);
  void shake_hands(Lock& lock);
  void part();
  void close(Lock& lock);

  const Context& context_;
  const Device& device_;
  const Registry& registry_;
  const os::Wakeup& service_;
  const Memory* fifo_;
  std::optional<Handshake> handshake_;  ///< only the service thread's, which uses it without the mutex

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Phase phase_ = Phase::made;
  Address own_;
  Address peer_{};
  Deadline listen_by_;
  Deadline connect_by_;
  std::optional<Deadline> part_by_;  ///< set once the link is abandoned
  bool can_part_ = true;
  bool may_have_written_ = false;  ///< it was cut off with a receive in flight
  std::unique_ptr<Traffic> traffic_;
  Traffic::Backlog backlog_;
  std::vector<Frame> arrived_;  ///< and not yet polled
  std::optional<std::string> failure_;
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> was_cut_off_{false};
};

}  // namespace weft::transport::plugin
