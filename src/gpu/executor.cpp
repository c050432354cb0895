#include "gpu/executor.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "diag/fail.h"
#include "gpu/transfer_batches.h"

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
  kernels_ = load_kernels(runtime, device);
  own_stream_ = hip::create_stream(runtime);
  last_launch_ = hip::create_event(runtime);
  const std::size_t pinned_bytes = sizeof(Status) + seat_of_.size() * sizeof(std::uint32_t);
  pinned_ = hip::allocate_pinned(runtime, pinned_bytes);
  std::memset(pinned_.get(), 0, pinned_bytes);
  const std::size_t state_bytes = counters_start + seat_of_.size() * engine.all_lanes() * sizeof(Counters);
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
  return reinterpret_cast<Counters*>(state_.get() + counters_start) +
         static_cast<std::size_t>(rank) * engine_.all_lanes();
}

Connection Executor::connection_to(plan::Rank rank) {
  const int seat = seat_of_[rank];
  const auto [in, out] =
      seat >= 0 ? std::pair{windows_->from(seat), windows_->to(seat)} : proxy_->windows_for(rank, gone(rank));
  return {in, out, counters_for(rank), &gone(rank), rank, seat >= 0 ? engine_.slot_bytes : engine_.network_slot_bytes};
}

// Launches share the windows, so each follows the last. Equal handles prove nothing: a stream may have been destroyed
// and its handle reused, and the per-thread stream has one handle for all threads.
void Executor::follow_last(void* stream) {
  int capture = hip::capture_none;
  runtime_.check(runtime_.stream_is_capturing(static_cast<hip::Stream>(stream), &capture), "use the stream");
  if (capture != hip::capture_none) {
    fail(ErrorCode::invalid_usage, "Weft cannot be captured in a HIP graph. Call it outside the capture.");
  }
  if (launched_) {
    runtime_.check(runtime_.stream_wait_event(static_cast<hip::Stream>(stream), last_launch_.get(), 0),
                   "order the stream after the last call");
  }
}

void Executor::become_last(void* stream) {
  runtime_.check(runtime_.event_record(last_launch_.get(), static_cast<hip::Stream>(stream)), "record an event");
  launched_ = true;
}

void Executor::launch_kernel(hip::Function kernel, std::uint32_t blocks, void* argument, void* stream) {
  runtime_.check(runtime_.module_launch_kernel(kernel, blocks, 1, 1, block_threads, 1, 1, 0,
                                               static_cast<hip::Stream>(stream), &argument, nullptr),
                 "launch a kernel");
  if (proxy_) proxy_->wake();
}

void Executor::launch(const plan::Schedule& schedule, const plan::Pipeline& pipeline, const plan::Call& call) {
  const hip::DeviceScope scope{runtime_, device_};
  follow_last(call.stream);
  Launch launch{pipeline,         programs_->program_for(schedule),
                call.input,       call.output,
                next_lane(),      &status(),
                call.signature(), static_cast<std::uint32_t>(seat_of_.size()),
                call.type,        call.op,
                call.factor};
  launch_kernel(kernels_.schedule, pipeline.lanes, &launch, call.stream);
  become_last(call.stream);
}

/// Chains the streams through the event, enqueues on the last of them, and makes the others wait for that.
template <typename Enqueue>
void Executor::across_streams(std::span<const plan::PeerTransfer> transfers, const Enqueue& enqueue) {
  const hip::DeviceScope scope{runtime_, device_};
  std::vector<void*> streams;
  for (const plan::PeerTransfer& transfer : transfers) {
    if (std::ranges::count(streams, transfer.stream) == 0) streams.push_back(transfer.stream);
  }
  for (void* stream : streams) {
    follow_last(stream);
    if (stream == streams.back()) enqueue(stream);
    become_last(stream);
  }
  for (std::size_t i = 0; i + 1 < streams.size(); ++i) follow_last(streams[i]);
}

void Executor::launch_batch(std::span<const plan::PeerTransfer> batch, void* stream) {
  TransferLaunch launch{next_lane(), &status(), engine_.lanes, engine_.transfer_lanes};
  for (const plan::PeerTransfer& transfer : batch) {
    Transfer added{programs_->connection_to(transfer.peer),
                   transfer.data,
                   transfer.bytes,
                   transfer.signature(),
                   transfer.sends,
                   no_transfer};
    for (std::uint32_t i = 0; i < launch.count; ++i) {
      if (batch[i].peer == transfer.peer && batch[i].sends == transfer.sends) {
        added.after = static_cast<std::uint8_t>(i);
      }
    }
    launch.transfers[launch.count++] = added;
    const std::uint64_t slot_bytes = seat_of_[transfer.peer] >= 0 ? engine_.slot_bytes : engine_.network_slot_bytes;
    const std::uint64_t chunks = (transfer.bytes + slot_bytes - 1) / slot_bytes;
    launch.blocks = std::max(launch.blocks, static_cast<std::uint32_t>(std::min<std::uint64_t>(chunks, launch.lanes)));
  }
  launch_kernel(kernels_.transfers, launch.blocks, &launch, stream);
}

void Executor::launch(std::span<const plan::PeerTransfer> transfers) {
  across_streams(transfers, [&](void* stream) {
    for (const auto& batch :
         batch_transfers(transfers, health_.rank(), static_cast<int>(seat_of_.size()), max_transfers)) {
      launch_batch(batch, stream);
    }
  });
}

void Executor::copy(const plan::PeerTransfer& receive, const plan::PeerTransfer& send) {
  across_streams(std::array{receive, send}, [&](void* stream) {
    runtime_.check(runtime_.memcpy_async(receive.data, send.data, send.bytes, hip::memcpy_default,
                                         static_cast<hip::Stream>(stream)),
                   "copy GPU memory");
  });
}

void Executor::drain() {
  if (launched_) static_cast<void>(runtime_.tolerate(runtime_.event_synchronize(last_launch_.get())));
}

std::vector<std::uint64_t> Executor::bytes_sent() {
  const hip::DeviceScope scope{runtime_, device_};
  std::vector<Counters> counters(seat_of_.size() * engine_.all_lanes());
  hip::copy(runtime_, counters.data(), counters_for(0), counters.size() * sizeof(Counters), own_stream_.get());
  std::vector<std::uint64_t> totals(seat_of_.size());
  for (std::size_t i = 0; i < counters.size(); ++i) totals[i / engine_.all_lanes()] += counters[i].bytes_sent;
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
