#pragma once

#include <atomic>

#include "bootstrap/wire.h"
#include "comm/builder.h"
#include "comm/calls.h"
#include "os/at_exit.h"
#include "os/cancellation.h"

namespace weft::comm {

/// Throws the error of a forked child that uses its parent's communicator.
[[noreturn, gnu::cold]] void refuse_inherited();

/// Marks a call in progress, for `abort` to wait on.
class CallScope {
 public:
  explicit CallScope(std::atomic<bool>& in_call) : in_call_{in_call} {
    in_call_.store(true, std::memory_order_relaxed);
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() { in_call_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& in_call_;
};

/// One rank of a communicator. It checks each call, has it signed, and hands it to the CPU's or the GPU's back end.
class Dispatcher {
 public:
  Dispatcher(const UniqueId& id, int rank, int size, int device_option, const Settings& settings);
  Dispatcher(const std::shared_ptr<bootstrap::BootstrapState>& state, int device_option, const Settings& settings);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();
  /// Waits for the rank's calls and destroys it. What would have to wait for other work on the GPU gets a moment, and
  /// then goes on in the background.
  static void destroy(std::shared_ptr<Dispatcher> rank);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Parts& parts() const { return parts_; }
  [[nodiscard]] Parts& parts() { return parts_; }
  [[nodiscard]] const std::optional<hip::Device>& device() const { return parts_.device; }

  /// Whether this is a forked child's copy, which has no threads or mappings. It must not be used or destroyed.
  [[nodiscard]] bool is_inherited() const { return origin_.is_inherited(); }
  void refuse_if_inherited() const {
    if (is_inherited()) refuse_inherited();
  }

  /// Throws while the rank is suspended.
  void require_gpu_memory() const;

  /// Checks and runs one collective.
  void run(const Arguments& arguments);

  /// Each checks a call, and adds it to the batch.
  void add(Batch& batch, const Arguments& arguments) const;
  void add(Batch& batch, const TransferArguments& arguments) const;
  void add_barrier(Batch& batch);

  void run(Batch& batch);
  /// The same in two steps. The first enqueues what is for the GPU, and the second runs the rest in the background.
  backend::Submission launch(Batch& batch);
  std::shared_future<void> start(backend::Submission rest) { return parts_.host->start(std::move(rest)); }
  [[nodiscard]] double simulated_us(const Batch& batch) const;
  /// As `Communicator::plan_summary` describes.
  [[nodiscard]] plan::Choice choice_for(plan::Collective collective, std::size_t count, DataType type) const;

  /// For Weft's own exchanges. All ranks' bytes have the same length.
  bootstrap::Strings gather_on_cpu(health::CallRecord::Kind kind, std::string_view own);
  [[nodiscard]] bootstrap::AllGather all_gather_for(health::CallRecord::Kind kind);
  /// Runs a call that is made of several, such as a split. `abort` ends it, and waits for it.
  template <typename Steps>
  auto run_abortable(const Steps& steps) {
    const std::scoped_lock lock{aborting_};
    const os::Cancellation cancellation{[this] { return aborters_ > 0; }};
    return steps();
  }

  /// Waits for all calls so far, unless the rank is aborted, and throws if it has failed.
  void drain();
  void finish();
  void check() {
    if (parts_.gpu) parts_.gpu->signals().collect_fault();
    parts_.health.throw_if_failed();
  }
  void abort();
  /// The part of `abort` that leaves `run_abortable` alone.
  void end_calls();
  void register_buffer(const void* data, std::size_t bytes) const;
  void deregister_buffer(const void* data, std::size_t bytes) const;

  /// The bytes that finished calls have sent to each rank, padding included.
  [[nodiscard]] std::vector<std::uint64_t> bytes_sent() const;

 private:
  [[nodiscard]] std::byte* gpu_address_of(const void* pointer) const {
    return parts_.device ? parts_.device->address_of(pointer) : nullptr;
  }
  /// Turns the call's pointers into those that the GPU knows, if it runs there, and says so in its record.
  void place(Checked<plan::Call>& checked) const;
  [[gnu::noinline]] void place_epilogue(plan::Call& call, bool on_gpu) const;
  template <typename Byte>
  bool move_to_gpu(Byte*& pointer) const;
  template <typename Call>
  void sign(Checked<Call>& checked);
  backend::Submission sign_and_launch(Batch& batch);
  void say_goodbye() noexcept;
  /// Returns whether all calls and replays have ended.
  bool drain_gpu_briefly() noexcept;

  os::Origin origin_;
  int rank_;
  int size_;
  Numerics numerics_;
  std::byte barrier_token_{};
  std::mutex aborting_;
  std::atomic<int> aborters_{0};  ///< that wait for that mutex
  std::atomic<bool> is_given_up_{false};
  bool is_drained_ = false;      ///< by `destroy`
  backend::Submission for_gpu_;  ///< keeps its room from call to call
  mutable memory::HeldAddresses held_addresses_;
  Parts parts_;
  std::optional<os::AtExit> at_exit_;
};

}  // namespace weft::comm

namespace weft {

/// For the API's other classes.
struct __attribute__((visibility("hidden"))) CommunicatorAccess {
  /// Throws if the communicator cannot be used.
  static comm::Dispatcher& dispatcher_of(Communicator& communicator);
};

}  // namespace weft
