#include "gpu/executor.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "diag/fail.h"
#include "gpu/code_object.h"

namespace weft::gpu {
namespace {
constexpr std::size_t counters_start = 128;
}  // namespace

Executor::Executor(const hip::Runtime& runtime, int device, const plan::Engine& engine, std::vector<int> seat_of,
                   transport::Health& health)
    : runtime_{runtime}, device_{device}, engine_{engine}, seat_of_{std::move(seat_of)}, health_{health} {
  if (engine.slots != window_slots || engine.lag != 1) {
    fail(ErrorCode::internal, "the kernels cannot run this engine's pipelines.");
  }
  const hip::DeviceScope scope{runtime, device};
  kernel_ = load_kernel(runtime, device);
  own_stream_ = hip::create_stream(runtime);
  last_launch_ = hip::create_event(runtime);
  const std::size_t pinned_bytes = sizeof(Status) + seat_of_.size() * sizeof(std::uint32_t);
  pinned_ = hip::allocate_pinned(runtime, pinned_bytes);
  std::memset(pinned_.get(), 0, pinned_bytes);
  const std::size_t state_bytes = counters_start + seat_of_.size() * engine.lanes * sizeof(Counters);
  state_ = hip::allocate(runtime, state_bytes, hip::malloc_default);
  runtime.check(runtime.memset_async(state_.get(), 0, state_bytes, own_stream_.get()), "clear the counters");
  runtime.check(runtime.stream_synchronize(own_stream_.get()), "clear the counters");
  windows_ = std::make_unique<Windows>(runtime, device, engine, seat_of_[health.rank()], std::ranges::max(seat_of_) + 1,
                                       own_stream_.get());
  programs_ = std::make_unique<ProgramStore>(runtime, own_stream_.get(),
                                             [this](plan::Rank rank) { return connection_to(rank); });
}

Executor::~Executor() { drain(); }

void Executor::connect(plan::Rank rank, const WindowHandle& handle) {
  const hip::DeviceScope scope{runtime_, device_};
  windows_->connect(seat_of_[rank], handle);
}

void Executor::connect(std::unique_ptr<transport::Network> network, std::vector<transport::Card> cards,
                       Proxy::Options options) {
  const hip::DeviceScope scope{runtime_, device_};
  proxy_ = std::make_unique<Proxy>(runtime_, device_, engine_, std::move(network), std::move(cards), health_,
                                   std::move(options));
}

Counters* Executor::counters_for(plan::Rank rank) const {
  return reinterpret_cast<Counters*>(state_.get() + counters_start) + static_cast<std::size_t>(rank) * engine_.lanes;
}

Connection Executor::connection_to(plan::Rank rank) {
  const int seat = seat_of_[rank];
  const auto [in, out] =
      seat >= 0 ? std::pair{windows_->from(seat), windows_->to(seat)} : proxy_->windows_for(rank, gone(rank));
  return {in, out, counters_for(rank), &gone(rank), rank, seat >= 0 ? engine_.slot_bytes : engine_.network_slot_bytes};
}

void Executor::launch(const plan::Schedule& schedule, const plan::Pipeline& pipeline, const plan::Call& call,
                      hip::Stream stream) {
  const hip::DeviceScope scope{runtime_, device_};
  int capture = hip::capture_none;
  runtime_.check(runtime_.stream_is_capturing(stream, &capture), "use the stream");
  if (capture != hip::capture_none) {
    fail(ErrorCode::invalid_usage, "Weft cannot be captured in a HIP graph. Call it outside the capture.");
  }

  Launch launch{pipeline,
                programs_->program_for(schedule),
                call.input,
                call.output,
                reinterpret_cast<std::uint32_t*>(state_.get()),
                &status(),
                call.signature(),
                static_cast<std::uint32_t>(seat_of_.size()),
                call.type,
                call.op};
  // Launches share the windows, so each follows the last. Equal handles prove nothing: a stream may have been destroyed
  // and its handle reused, and the per-thread stream has one handle for all threads.
  if (launched_) {
    runtime_.check(runtime_.stream_wait_event(stream, last_launch_.get(), 0), "order the stream after the last call");
  }
  void* argument = &launch;
  runtime_.check(
      runtime_.module_launch_kernel(kernel_, pipeline.lanes, 1, 1, block_threads, 1, 1, 0, stream, &argument, nullptr),
      "launch a kernel");
  launched_ = true;
  runtime_.check(runtime_.event_record(last_launch_.get(), stream), "record an event");
  if (proxy_) proxy_->wake();
}

void Executor::drain() {
  if (launched_) static_cast<void>(runtime_.tolerate(runtime_.event_synchronize(last_launch_.get())));
}

std::vector<std::uint64_t> Executor::bytes_sent() {
  const hip::DeviceScope scope{runtime_, device_};
  std::vector<Counters> counters(seat_of_.size() * engine_.lanes);
  hip::copy(runtime_, counters.data(), counters_for(0), counters.size() * sizeof(Counters), own_stream_.get());
  std::vector<std::uint64_t> totals(seat_of_.size());
  for (std::size_t i = 0; i < counters.size(); ++i) totals[i / engine_.lanes] += counters[i].bytes_sent;
  return totals;
}

void Executor::stop_kernels() { std::atomic_ref{status().stop}.store(1, std::memory_order_relaxed); }

void Executor::mark_gone(plan::Rank rank) { std::atomic_ref{gone(rank)}.store(1, std::memory_order_release); }

void Executor::collect_fault() {
  const std::uint64_t report = std::atomic_ref{status().fault}.load(std::memory_order_relaxed);
  const auto fault = static_cast<Fault>(report & 0xffff'ffff);
  const auto peer = static_cast<int>(report >> 32);
  if (fault == Fault::mismatch) health_.report_mismatch(peer);
  if (fault == Fault::departure) health_.report_departure(peer);
}

}  // namespace weft::gpu
