// Makes libhipsim.so PyTorch's PrivateUse1 device. The streams and events follow c10's CUDAGuardImpl. A stream's id is
// its handle, and the memory is managed, so that a test can look at it.

#include <ATen/EmptyTensor.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <bit>
#include <mutex>

extern "C" {
int hipGetDevice(int*);
int hipSetDevice(int);
int hipMallocManaged(void**, std::size_t, unsigned);
int hipMemcpyAsync(void*, const void*, std::size_t, int, void*);
int hipStreamCreateWithFlags(void**, unsigned);
int hipStreamWaitEvent(void*, void*, unsigned);
int hipStreamQuery(void*);
int hipStreamSynchronize(void*);
int hipStreamGetCaptureInfo(void*, int*, unsigned long long*);
int hipThreadExchangeStreamCaptureMode(int*);
int hipEventCreateWithFlags(void**, unsigned);
int hipEventRecord(void*, void*);
int hipEventQuery(void*);
int hipEventDestroy(void*);
}

namespace {

constexpr c10::DeviceType gpu = c10::DeviceType::PrivateUse1;
constexpr int not_ready = 600;

thread_local c10::StreamId current_stream = 0;
std::mutex mutex;
std::vector<std::int64_t> recorded_addresses;

void check(int result) { TORCH_CHECK(result == 0, "HIP error ", result); }
bool is_ready(int result) {
  if (result != not_ready) check(result);
  return result == 0;
}
void* handle_of(const c10::Stream& stream) { return std::bit_cast<void*>(stream.id()); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return gpu; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return 8; }
  [[nodiscard]] c10::Device getDevice() const override {
    int index = 0;
    check(hipGetDevice(&index));
    return {gpu, static_cast<c10::DeviceIndex>(index)};
  }
  void setDevice(c10::Device device) const override { check(hipSetDevice(device.index())); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { hipSetDevice(device.index()); }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return c10::Stream{c10::Stream::UNSAFE, device, current_stream};
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream{c10::Stream::UNSAFE, stream.device(), std::exchange(current_stream, stream.id())};
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_urgent*/) const override {
    void* handle = nullptr;
    check(hipStreamCreateWithFlags(&handle, 1));
    return c10::Stream{c10::Stream::UNSAFE, device, std::bit_cast<c10::StreamId>(handle)};
  }
  [[nodiscard]] bool queryStream(const c10::Stream& stream) const override {
    return is_ready(hipStreamQuery(handle_of(stream)));
  }
  void synchronizeStream(const c10::Stream& stream) const override { check(hipStreamSynchronize(handle_of(stream))); }
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override): new in PyTorch
  [[nodiscard]] virtual bool isStreamCapturing(const c10::Stream& stream) const {
    int status = 0;
    unsigned long long id = 0;
    check(hipStreamGetCaptureInfo(handle_of(stream), &status, &id));
    return status != 0;
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) check(hipEventCreateWithFlags(event, 2));
    check(hipEventRecord(*event, handle_of(stream)));
  }
  void block(void* event, const c10::Stream& stream) const override {
    check(hipStreamWaitEvent(handle_of(stream), event, 0));
  }
  bool queryEvent(void* event) const override { return is_ready(hipEventQuery(event)); }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override { hipEventDestroy(event); }

  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& /*stream*/) const override {
    const std::scoped_lock lock{mutex};
    recorded_addresses.push_back(std::bit_cast<std::int64_t>(data.get()));
  }
};

/// It never frees, since hipFree would wait for the device, and PyTorch's allocator does not.
struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = nullptr;
    int mode = 2;  // relaxed, in which PyTorch's allocator too may allocate during a capture
    check(hipThreadExchangeStreamCaptureMode(&mode));
    check(hipMallocManaged(&data, bytes + 1, 1));
    check(hipThreadExchangeStreamCaptureMode(&mode));
    return {data, Guard{}.getDevice()};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
} allocator;

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> /*device*/, std::optional<bool> /*pins*/,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, c10::DispatchKeySet{c10::DispatchKey::PrivateUse1},
                                   type.value_or(at::kFloat), format);
}

at::Tensor copy(const at::Tensor& from, const at::Tensor& to, bool /*is_non_blocking*/) {
  TORCH_CHECK(from.is_contiguous() && to.is_contiguous() && from.nbytes() == to.nbytes());
  check(hipMemcpyAsync(to.data_ptr(), from.data_ptr(), to.nbytes(), 4, std::bit_cast<void*>(current_stream)));
  return to;
}

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("_copy_from", copy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
}

TORCH_LIBRARY(emulated_gpu, library) {
  library.def("empty", [](std::int64_t count) { return empty({count}, {}, {}, {}, {}, {}); });
  library.def("set_stream", [](std::int64_t handle) { current_stream = handle; });
  library.def("take_recorded_addresses", [] {
    const std::scoped_lock lock{mutex};
    return std::exchange(recorded_addresses, {});
  });
}
