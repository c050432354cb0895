#pragma once

#include <memory>
#include <vector>

#include "gpu/kernels/launch.h"
#include "hip/runtime.h"
#include "plan/engine.h"

namespace weft::gpu {

/// Memory that others may write while the owner's kernel reads it, which ordinary GPU memory does not keep coherent.
hip::Memory allocate_coherent(const hip::Runtime& runtime, std::size_t bytes);

/// What another rank of the host needs to map a rank's windows. Plain bytes.
struct WindowHandle {
  hip::IpcHandle ipc;
  bool has_ipc;
  std::uint64_t id;  ///< for ranks in the same process, which HIP forbids to use IPC
  int device;
};

/// The GPU memory through which a host's ranks talk. Each rank owns one window for every peer to write to.
class Windows {
 public:
  /// Allocates on the current device, and clears with `stream`.
  Windows(const hip::Runtime& runtime, int device, const plan::Engine& engine, int seat, int seats, hip::Stream stream);

  [[nodiscard]] const WindowHandle& handle() const { return handle_; }
  void connect(int seat, const WindowHandle& handle);

  [[nodiscard]] Window from(int seat) const { return window_in(seat_, seat); }
  [[nodiscard]] Window to(int seat) const { return window_in(seat, seat_); }

 private:
  [[nodiscard]] Window window_in(int owner, int writer) const {
    std::byte* start = memory_[owner].get() + window_bytes_ * (writer < owner ? writer : writer - 1);
    return {reinterpret_cast<Mailbox*>(start), start + mailbox_bytes_};
  }

  const hip::Runtime& runtime_;
  int seat_;
  std::size_t mailbox_bytes_;
  std::size_t window_bytes_;
  WindowHandle handle_{};
  /// Of each seat. Ranks in one process share the ownership, so none can free what another's kernel still writes to.
  std::vector<std::shared_ptr<std::byte>> memory_;
};

}  // namespace weft::gpu
