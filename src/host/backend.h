#pragma once

#include "backend/backend.h"
#include "host/paths/interpreter.h"
#include "host/paths/lockstep.h"
#include "host/paths/single_copy.h"
#include "host/paths/zero_copy.h"
#include "host/worker.h"
#include "memory/exporter.h"

namespace weft::host {

/// Runs calls on the CPU: on the caller's thread, or in the background on the worker's.
class HostBackend final : public backend::Backend {
 public:
  /// `exporter` may be null only where the planner never tries zero copy: with a network, or without peers.
  HostBackend(std::unique_ptr<plan::Planner> own_planner, std::unique_ptr<transport::Links> links,
              transport::Health& health, const observe::Recorder& recorder, memory::Exporter* exporter,
              plan::SingleCopyPolicy single_copy);

  /// What `launch` does for one collective, without a submission to allocate.
  [[gnu::always_inline]] void run(backend::Checked<plan::Call>& checked) {
    worker_.drain();
    health_.throw_if_failed();  // a peer may still read the outbox of a call that has failed in the background
    run_now(checked);
  }
  /// Leaves the calls running. The result holds what they throw.
  std::shared_future<void> start(backend::Submission submission) {
    has_started_calls_ = true;
    return worker_.submit(std::move(submission));
  }

  // For a collective that is no `plan::Call`. It may use the links and the counters in a task, or after a `drain`.
  std::shared_future<void> start_task(std::function<void()> task) { return worker_.submit({}, std::move(task)); }
  /// Waits for the calls from `start`, which may use the application's buffers. It does not wait for tasks alone.
  void drain_calls() {
    if (has_started_calls_) worker_.drain();
    has_started_calls_ = false;
  }
  [[nodiscard]] transport::Links& links() const { return *links_; }
  [[nodiscard]] std::span<os::Counter> bytes_sent() { return bytes_sent_; }

  void launch(backend::Submission& submission) override;
  void drain() override { worker_.drain(); }
  void hang_up() override;
  void register_buffer(const std::byte* data, std::size_t bytes) override;
  void deregister_buffer(const std::byte* data, std::size_t bytes) override;
  void add_bytes_sent(std::vector<std::uint64_t>& totals) const override;
  [[nodiscard]] double simulated_us(const plan::Call& call) override { return choice_for(call).time_us; }
  [[nodiscard]] plan::Choice choice_for(const plan::Call& call);

  // Any thread may call these, and `add_bytes_sent`.
  [[nodiscard]] bool has_background_calls() const { return !worker_.is_idle(); }
  [[nodiscard]] const transport::CurrentWait& current_wait() const { return links_->current_wait(); }
  /// Null if all ranks share memory.
  [[nodiscard]] const transport::Network* network() const { return links_->network(); }
  /// What zero copy has moved to each other rank.
  [[nodiscard]] std::uint64_t zero_copy_bytes() const { return zero_copy_bytes_.value(); }

 private:
  /// An output this large would only push the FIFOs and the input out of the caches.
  static constexpr std::uint64_t least_streamed_bytes = 8 << 20;

  [[gnu::always_inline]] void run_now(backend::Checked<plan::Call>& checked) {
    const plan::Plan& plan = plan_for(checked.call);
    const bool is_small_lockstep = plan.choice.path == plan::Path::lockstep && !plan.choice.tries_zero_copy &&
                                   checked.call.block_bytes * ranks_ < least_streamed_bytes;
    if (is_small_lockstep && !recorder_.times_calls() && !checked.call.has_epilogue()) [[likely]] {
      lockstep_.run(*plan.schedule, checked.call, reducer_of(checked.call), false);
    } else {
      run_and_record(plan, checked);
    }
  }
  [[nodiscard]] Reducer reducer_of(const plan::Call& call) const {
    return reducers_[static_cast<int>(call.type)][static_cast<int>(call.op)];
  }
  void run_and_record(const plan::Plan& plan, backend::Checked<plan::Call>& checked);
  /// Returns the path that has run.
  plan::Path run_path(const plan::Plan& plan, plan::Call& call);
  void run_epilogue(const plan::Call& call) const;
  void run_collectives(backend::Submission& submission);

  std::unique_ptr<transport::Links> links_;
  transport::Health& health_;
  const observe::Recorder& recorder_;
  memory::Exporter* exporter_;
  int ranks_;
  std::array<std::array<Reducer, static_cast<int>(ReduceOp::average) + 1>,
             static_cast<int>(DataType::float8_e5m2_fnuz) + 1>
      reducers_{};
  std::vector<os::Counter> bytes_sent_;
  os::Counter zero_copy_bytes_;
  Interpreter interpreter_;
  Lockstep lockstep_;
  SingleCopy single_copy_;
  ZeroCopy zero_copy_;
  Transfers transfers_;
  bool has_started_calls_ = false;  ///< since the last `drain_calls`
  Worker worker_;
};

}  // namespace weft::host
