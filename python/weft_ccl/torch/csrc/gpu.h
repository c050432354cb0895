#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

#include <deque>
#include <map>

#include "threads.h"
#include "work.h"

// Streams and events are those of c10, which serve ROCm and CUDA builds alike and need none of their headers.

namespace weft::pytorch {

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl{device.type()}.getStream(device);
}

/// Lets this thread query events while another captures a graph. PyTorch has loaded its runtime for all to see.
inline void ignore_captures() {
  for (const char* name : {"hipThreadExchangeStreamCaptureMode", "cudaThreadExchangeStreamCaptureMode"}) {
    int relaxed = 2;
    if (void* exchange = dlsym(RTLD_DEFAULT, name)) reinterpret_cast<int (*)(int*)>(exchange)(&relaxed);
  }
}

/// One communicator on the GPU, and the stream for its asynchronous work.
///
/// The library's monitor is the watchdog: it finds timeouts and lost ranks, and ends the kernels.
class GpuQueue : public std::enable_shared_from_this<GpuQueue> {
 public:
  /// The streams of one priority share a few hardware queues. With a high one, a kernel that waits for a peer has none
  /// of the application's kernels stuck behind it.
  GpuQueue(Communicator communicator, at::Device device, std::shared_ptr<Status> status)
      : communicator{std::move(communicator)},
        side_stream{c10::impl::VirtualGuardImpl{device.type()}.getStreamFromGlobalPool(device, true)},
        status_{std::move(status)},
        last_stream_{side_stream} {}

  void launch(const Job& job, const c10::Stream& stream, void* handle) {
    status_->run([&] {
      const std::scoped_lock lock{mutex_};
      last_stream_ = stream;
      job.start(communicator, handle);
      job.finish();
    });
  }

  /// The communicator's failure, if it has one. Unlike `Communicator::check`, an empty call does not count the exit of
  /// a rank that has made all its calls.
  std::exception_ptr failure() {
    return status_->error_of([this] {
      const std::scoped_lock lock{mutex_};
      communicator.all_reduce(nullptr, nullptr, 0, DataType::uint8, ReduceOp::max);
    });
  }
  void check() {
    if (const std::exception_ptr error = failure()) raise(error);
  }

  /// A thread completes the outcome once the event has passed.
  void watch(std::shared_ptr<c10::Event> ended, Future outcome) {
    const std::scoped_lock lock{mutex_};
    watched_.emplace_back(std::move(ended), std::move(outcome));
    if (std::exchange(has_watcher_, true)) return;
    start_thread([queue = weak_from_this()] {
      ignore_captures();
      const auto goes_on = [&] {
        const auto alive = queue.lock();
        return alive && alive->tell_outcomes();
      };
      while (goes_on()) std::this_thread::sleep_for(std::chrono::milliseconds{50});
    });
  }

  /// Returns whether the watcher is still needed.
  bool tell_outcomes() {
    std::vector<Future> outcomes;
    bool has_failed = false;
    std::unique_lock lock{mutex_};
    try {
      for (; !watched_.empty() && watched_.front().first->query(); watched_.pop_front()) {
        outcomes.push_back(watched_.front().second);
      }
    } catch (const std::exception&) {
      has_failed = true;  // the device has, and the application's next call to it says why
      for (const auto& [event, outcome] : std::exchange(watched_, {})) outcomes.push_back(outcome);
    }
    const bool is_needed = has_watcher_ = !watched_.empty();
    lock.unlock();
    has_failed = has_failed || (!outcomes.empty() && failure() != nullptr);
    for (const Future& outcome : outcomes) tell_outcome(outcome, has_failed);
    return is_needed;
  }

  bool is_busy() {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    return !lock || !last_stream_.query();
  }

  Communicator communicator;
  const c10::Stream side_stream;

 private:
  std::shared_ptr<Status> status_;
  std::mutex mutex_;
  c10::Stream last_stream_;
  std::deque<std::pair<std::shared_ptr<c10::Event>, Future>> watched_;
  bool has_watcher_ = false;
};

/// Work that is on a stream. Waiting for it holds up the caller's stream, not the host.
class GpuWork : public Work {
 public:
  /// `caller` is the stream on which the tensors are in use, and `stream` the one on which the job runs.
  GpuWork(const Job& job, std::uint64_t number, const std::shared_ptr<GpuQueue>& queue, c10::Stream caller,
          c10::Stream stream)
      : Work{job, queue->communicator.rank(), number}, queue_{queue}, caller_{caller}, stream_{stream} {}
  GpuWork(const GpuWork&) = delete;
  GpuWork& operator=(const GpuWork&) = delete;
  ~GpuWork() override { let_go(false); }

  /// Work on the caller's own stream records no event unless one is asked for.
  void note_launch(Job& job, bool is_async) {
    for (const c10::Storage& storage : job.held) used_.push_back(storage.getWeakStorageImpl());
    if (stream_ != caller_) held_ = std::move(job.held);
    // Pipelines free a tensor that is being sent, and keep the work for long.
    if (job.is_transfer) let_go(false);
    if (job.is_transfer && job.type == c10d::OpType::COALESCED) result_.clear();
    if (is_async) {
      ended();
      getFuture();
    }
    finish();
  }

  bool wait(Milliseconds timeout) override {
    synchronize();
    if (timeout != kNoTimeout && !poll_until(Clock::now() + timeout, [this] { return isCompleted(); }))
      time_out(timeout);
    if (const auto queue = queue_.lock()) queue->check();
    return true;
  }

  /// A stream that waits for its own event during a capture makes HIP crash.
  void synchronize() override {
    const c10::Stream current = current_stream(stream_.device());
    if (current != stream_) ended()->block(current);
    let_go(current == caller_);
    Work::synchronize();
  }
  virtual void blockCurrentStream() { synchronize(); }

  bool isCompleted() override {
    const bool has_ended = ended()->query();
    if (const auto queue = queue_.lock()) queue->check();
    return has_ended;
  }

  [[nodiscard]] std::exception_ptr exception() const override {
    const auto queue = queue_.lock();
    return queue ? queue->failure() : nullptr;
  }
  [[nodiscard]] bool isSuccess() const override { return exception() == nullptr; }

  /// It is complete at once, and makes the streams of its callbacks and waiters wait.
  Future getFuture() override {
    const std::scoped_lock lock{mutex_};
    if (future_) return future_;
    future_ = future_of_tensors({stream_.device()});
    const c10::StreamGuard guard{stream_};
    future_->markCompleted(result_, used_);
    return future_;
  }

  virtual Future getFutureResult() {
    Future outcome = future_of_outcome();
    const auto queue = queue_.lock();
    queue ? queue->watch(ended(), outcome) : tell_outcome(outcome, false);
    return outcome;
  }

 private:
  std::shared_ptr<c10::Event> ended() {
    const std::scoped_lock lock{mutex_};
    if (!ended_) {
      ended_ = std::make_shared<c10::Event>(stream_.device_type());
      ended_->record(stream_);
    }
    return ended_;
  }

  /// The allocator reuses freed memory on the caller's stream at once. That is safe when this stream has waited for the
  /// work. Otherwise the allocator is told, which makes it hold the memory back for longer.
  void let_go(bool has_caller_waited) {
    std::unique_lock lock{mutex_};
    const Storages held = std::exchange(held_, {});
    lock.unlock();
    if (has_caller_waited) return;
    const c10::impl::VirtualGuardImpl device{stream_.device_type()};
    for (const c10::Storage& storage : held) device.recordDataPtrOnStream(storage.data_ptr(), stream_);
  }

  std::weak_ptr<GpuQueue> queue_;
  c10::Stream caller_;
  c10::Stream stream_;
  Storages held_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> used_;
  std::shared_ptr<c10::Event> ended_;
  Future future_;
};

/// Gives a stream's `hipStream_t`, which older releases of PyTorch tell only to Python. It may take the GIL.
inline std::function<void*(const c10::Stream&)> find_stream_handle;

/// A group's communicators on this rank's GPU, each made on first use. As in ProcessGroupNCCL, one serves collectives
/// and coalesced transfers, and each pair of ranks has another for single sends and receives.
class Gpu {
 public:
  /// `join` makes the communicator with that peer, or without one the whole group's.
  using Join = std::function<Communicator(at::Device, std::optional<int> peer)>;

  Gpu(int rank, Join join, std::shared_ptr<Status> status)
      : rank_{rank}, join_{std::move(join)}, status_{std::move(status)} {}

  c10::intrusive_ptr<c10d::Work> run(Job job, std::uint64_t number, bool is_async) {
    if (job.peer == rank_) refuse("a rank's send to itself must be in one batch_isend_irecv with its receive.");
    const std::shared_ptr<GpuQueue> queue = queue_for(job.device, job.peer);
    const c10::Stream caller = current_stream(job.device);
    const c10::Stream stream = is_async ? queue->side_stream : caller;
    auto work = c10::make_intrusive<GpuWork>(job, number, queue, caller, stream);
    if (stream != caller) {
      c10::Event ready{job.device.type()};
      ready.record(caller);
      ready.block(stream);
    }
    const c10::StreamGuard guard{stream};
    queue->launch(job, stream, handle_of(stream));
    work->note_launch(job, is_async);
    return work;
  }

  std::shared_ptr<GpuQueue> queue_for(at::Device device, std::optional<int> peer) {
    std::unique_lock lock{mutex_};
    if (is_closed_) std::rethrow_exception(group_is_destroyed());
    if (device_.value_or(device) != device)
      refuse("this rank's group is on ", *device_, ", but a tensor is on ", device, ".");
    device_ = device;
    if (const auto found = queues_.find(peer); found != queues_.end()) return found->second;

    // Threads may join different peers side by side, and abort meanwhile.
    std::mutex& joining = joining_[peer];
    lock.unlock();
    const std::scoped_lock alone{joining};
    if (std::shared_ptr<GpuQueue> made_meanwhile = find(peer)) return made_meanwhile;
    auto queue = std::make_shared<GpuQueue>(join_(device, peer), device, status_);
    lock.lock();
    return queues_[peer] = queue;
  }

  /// Waits for the group's collectives and for the current stream of its device, or else of the one given.
  void synchronize(std::optional<at::Device> device) {
    if (const std::shared_ptr<GpuQueue> queue = find({})) {
      status_->run([&] {
        queue->side_stream.synchronize();
        current_stream(queue->side_stream.device()).synchronize();
      });
      queue->check();
    } else if (device && !device->is_cpu()) {
      current_stream(*device).synchronize();
    }
  }

  /// The device of the whole group's communicator, once there is one.
  std::optional<at::Device> connected_device() {
    const std::shared_ptr<GpuQueue> queue = find({});
    return queue ? std::optional{queue->side_stream.device()} : std::nullopt;
  }

  bool is_busy() {
    return std::ranges::any_of(queues(), [](const auto& queue) { return queue->is_busy(); });
  }

  std::vector<std::shared_ptr<GpuQueue>> queues() {
    const std::scoped_lock lock{mutex_};
    std::vector<std::shared_ptr<GpuQueue>> all;
    for (const auto& [peer, queue] : queues_) all.push_back(queue);
    return all;
  }

  /// Waits for the GPU's work. A failure that nobody has seen means that results were wrong, so it is not kept quiet.
  void close() {
    for (const auto& queue : queues()) {
      const bool is_known = status_->has_failed();
      const std::exception_ptr error = status_->attempt([&] { queue->communicator.finish(); });
      if (error && !is_known) {
        TORCH_WARN(message_of(error), " No call has raised this failure on the GPU.");
      }
      queue->tell_outcomes();
    }
    std::unique_lock lock{mutex_};
    is_closed_ = true;
    const auto last = std::exchange(queues_, {});
    lock.unlock();
  }

 private:
  std::shared_ptr<GpuQueue> find(std::optional<int> peer) {
    const std::scoped_lock lock{mutex_};
    const auto found = queues_.find(peer);
    return found == queues_.end() ? nullptr : found->second;
  }

  void* handle_of(const c10::Stream& stream) {
    std::unique_lock lock{mutex_};
    if (const auto found = handles_.find(stream.id()); found != handles_.end()) return found->second;
    lock.unlock();
    void* handle = find_stream_handle(stream);
    lock.lock();
    return handles_[stream.id()] = handle;
  }

  int rank_;
  Join join_;
  std::shared_ptr<Status> status_;
  std::mutex mutex_;
  bool is_closed_ = false;
  std::optional<at::Device> device_;
  std::map<std::optional<int>, std::shared_ptr<GpuQueue>> queues_;
  std::map<std::optional<int>, std::mutex> joining_;
  std::map<c10::StreamId, void*> handles_;
};

}  // namespace weft::pytorch
