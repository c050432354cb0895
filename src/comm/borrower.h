#pragma once

#include <map>
#include <thread>

#include "comm/roster.h"
#include "os/wakeup.h"

namespace weft::comm {

/// What a rank asks of another on its host, about one of its buffers. Plain bytes. A host buffer's file follows.
struct Loan {
  enum class Kind : std::uint8_t { host, gpu, over };

  Kind kind;
  std::uint64_t id;
  std::uint64_t process;
  std::byte* address;  ///< of the whole allocation
  hip::IpcHandle ipc;
  hip::Status exported;
  int device;

  /// The same for all ranks of a process, and for no others.
  static std::uint64_t this_process();
};

/// A thread that maps the buffers that other ranks of the host lend, and tells them where. So lending needs no call on
/// the part of this rank's application.
class Borrower {
 public:
  Borrower(const transport::Secret& secret, std::optional<Device> device);
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;
  ~Borrower();

  [[nodiscard]] const transport::SocketAddress& address() const { return listener_.address(); }

 private:
  void run();
  void serve(const transport::Listener::Arrival& caller);
  [[nodiscard]] std::shared_ptr<std::byte> map(const Loan& loan, const os::Descriptor& file) const;

  std::optional<Device> device_;
  transport::Listener listener_;
  os::Wakeup stop_;
  std::map<std::pair<int, std::uint64_t>, std::shared_ptr<std::byte>> mapped_;  ///< by rank and id
  std::thread thread_;
};

}  // namespace weft::comm
