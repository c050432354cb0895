#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "hip/abi.h"
#include "os/descriptor.h"

namespace weft::hip {

/// HIP's functions, found at run time.
struct Runtime {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarations
#define WEFT_HIP_MEMBER(member, symbol, parameters) Status(*member) parameters = nullptr;
  WEFT_HIP_FUNCTIONS(WEFT_HIP_MEMBER)
#undef WEFT_HIP_MEMBER
  const char* (*get_error_string)(Status) = nullptr;

  std::string library;
  int version = 0;  ///< major * 10,000,000 + minor * 100,000 + patch
  int devices = 0;

  /// Throws "cannot `action`: HIP's reason" unless `status` is success.
  void check(Status status, std::string_view action) const;

  /// Whether a call succeeded. If not, HIP forgets the error, so that the application does not take it for its own.
  [[nodiscard]] bool tolerate(Status status) const;

  [[nodiscard]] int attribute(int which, int device) const;
  [[nodiscard]] std::string pci_bus_id(int device) const;
};

/// The runtime in `library`, which must exist. If that is empty, the one that the process already has (PyTorch brings
/// its own), or else the system's. Null if there is no runtime or no GPU.
const Runtime* find_runtime(const std::string& library);

/// Makes a device current on this thread for the length of a scope.
class DeviceScope {
 public:
  DeviceScope(const Runtime& runtime, int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  const Runtime& runtime_;
  int device_;
  int previous_ = 0;
};

/// Lets this thread allocate and wait, for the length of a scope, while the application captures a graph.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Runtime& runtime) : runtime_{runtime} { runtime.thread_exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { runtime_.thread_exchange_capture_mode(&mode_); }

 private:
  const Runtime& runtime_;
  int mode_ = capture_mode_relaxed;
};

/// Owns what a HIP call made.
template <typename T>
using Owned = std::unique_ptr<T, std::function<void(T*)>>;
using Memory = Owned<std::byte>;

/// These work on the current device.
Memory allocate(const Runtime& runtime, std::size_t bytes, unsigned flags);
Memory allocate_managed(const Runtime& runtime, std::size_t bytes);
/// Host memory that every GPU can use coherently, at the same address.
Memory allocate_pinned(const Runtime& runtime, std::size_t bytes);
Memory open_ipc(const Runtime& runtime, const IpcHandle& handle);
Owned<OpaqueStream> create_stream(const Runtime& runtime);
Owned<OpaqueEvent> create_event(const Runtime& runtime);
/// Lets the current device reach another of this process.
void enable_peer_access(const Runtime& runtime, int device);
/// Host memory under the address by which the GPU reaches it. It must outlive the result.
Memory register_host_memory(const Runtime& runtime, std::byte* memory, std::size_t bytes);
/// What `enqueue` puts on the stream, as a graph.
Owned<OpaqueGraphExec> capture(const Runtime& runtime, Stream stream, const std::function<void()>& enqueue);

/// GPU memory as a dma-buf, at `offset` within it. No descriptor if the ROCm in this process cannot do that.
os::Descriptor export_dmabuf(const void* memory, std::size_t bytes, std::uint64_t& offset);

/// Copies between any two kinds of memory, and waits for it.
void copy(const Runtime& runtime, void* to, const void* from, std::size_t bytes, Stream stream);

}  // namespace weft::hip
