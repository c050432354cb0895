#pragma once

#include <vector>

#include "backend/backend.h"
#include "gpu/host_signals.h"
#include "gpu/paths/copy_engines.h"
#include "gpu/paths/small_kernel.h"
#include "gpu/proxy/proxy.h"
#include "gpu/stream_order.h"
#include "memory/gpu_registry.h"
#include "os/counter.h"

namespace weft::gpu {

/// Runs calls on one GPU. A submission follows all of its streams, and holds all of them up. Submissions run in the
/// order in which they were launched, whatever their streams.
class GpuBackend final : public backend::Backend {
 public:
  /// `local_rank_of` gives the local rank of each rank that is reached through memory, and -1 for the others.
  /// `exporter` may be null only where the planner never tries zero copy: with a network, or without peers.
  GpuBackend(const hip::Device& device, std::unique_ptr<plan::Planner> own_planner, std::vector<int> local_rank_of,
             transport::Health& health, const observe::Recorder& recorder, memory::Exporter* exporter,
             RelayedSlots relayed = {});

  // These are for start-up, with the device current.
  [[nodiscard]] Fifos& fifos() { return *fifos_; }
  /// Reaches the ranks that have no local rank here through a proxy.
  void connect(std::unique_ptr<transport::Network> network, std::vector<transport::ConnectHandle> handles,
               Relays relays, Proxy::Options options);
  /// After the FIFOs and the network are connected. Unless `all_fences`, it leaves out those that they do not need.
  void finish_start_up(bool all_fences);

  void launch(backend::Submission& submission) override;
  void drain() override;
  void hang_up() override;
  void register_buffer(const std::byte* data, std::size_t bytes) override;
  void deregister_buffer(const std::byte* data, std::size_t bytes) override;
  void add_bytes_sent(std::vector<std::uint64_t>& totals) const override;
  [[nodiscard]] double simulated_us(const plan::Call& call) override { return choice_for(call).time_us; }
  [[nodiscard]] plan::Choice choice_for(const plan::Call& call);

  /// A shorter way to launch a lone small call that is like the last one, as in each layer of a model. Returns false
  /// and does nothing for any other.
  [[nodiscard]] bool repeat(const backend::Checked<plan::Call>& checked);

  /// The launches of a call that has kernels of its own. Each follows the last.
  struct Steps {
    GpuBackend& backend;
    Launcher launcher;
    bool is_captured;

    /// Runs them all at once. At most one may go each way between two ranks if any is sized on the GPU.
    void transfer(std::vector<plan::PeerTransfer> transfers);
    /// Null unless calls are being timed.
    [[nodiscard]] Timings* timings() const { return is_captured ? nullptr : backend.timings_.get(); }
  };
  /// They follow `stream`. If they `may_run_aside` and are not being captured, only later calls wait for them.
  void launch_steps(void* stream, bool may_run_aside, const std::function<void(Steps&)>& body);
  [[nodiscard]] const hip::Device& device() const { return device_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const plan::Fabric& fabric() const {
    return planner().graph().fabric_of(planner().graph().host_of(rank()));
  }
  [[nodiscard]] plan::TransferRoutes transfer_routes(std::uint32_t channels) const;

  /// As `drain`, but it returns false as soon as `gives_up`.
  bool drain_unless(const std::function<bool()>& gives_up);
  [[nodiscard]] const StreamOrder& order() const { return *order_; }

  /// Whether the FIFOs may move. A graph that has copies for the copy engines holds their addresses.
  [[nodiscard]] bool can_move_fifos() const { return !graphs_with_copies_.any(); }
  /// After they have moved.
  void relink();
  /// The GPU memory that is not the host's FIFOs.
  [[nodiscard]] std::size_t other_gpu_bytes() const;

  [[nodiscard]] bool is_capturing(void* stream) const;
  /// The call's request, with the code that the kernels have for it.
  [[nodiscard]] static plan::PlanRequest request_for(const plan::Call& call, int ranks);

  // Any thread may call these, and `add_bytes_sent`.
  [[nodiscard]] HostSignals& signals() const { return *signals_; }
  /// Null if all ranks are reached through memory.
  [[nodiscard]] const transport::Network* network() const { return proxy_ ? &proxy_->network() : nullptr; }
  /// What launched calls have asked the copy engines to move to each other rank. Graphs are left out.
  [[nodiscard]] std::uint64_t copy_engine_bytes() const { return copy_engine_bytes_.value(); }
  /// The same for zero copy. Only the kernels know whether the other ranks had shared buffers too.
  [[nodiscard]] std::uint64_t zero_copy_bytes() const { return zero_copy_bytes_.value(); }
  /// Reports the timed calls that have ended to the recorder.
  void collect_timings() {
    if (timings_) timings_->collect();
  }
  /// Fails the communicator if a graph would be replayed on a registered buffer that another has replaced.
  void check_graphs() {
    if (registry_) registry_->check_graphs();
  }

 private:
  [[nodiscard]] int ranks() const { return health_.size(); }
  [[nodiscard]] std::vector<FifoPair> fifos_by_channel(plan::Rank rank, plan::Way way) const;
  void collect_streams(const backend::Submission& submission);
  void find_shared_buffers(plan::Call& call, bool is_captured);
  /// `timings` is null unless the calls are to be timed.
  void add_collective(backend::Checked<plan::Call>& checked, bool is_alone, Timings* timings, Launcher& launcher);
  /// A call that one kernel can run together with its RMSNorm.
  struct Fused {
    const plan::Plan* plan;
    SmallNormShape shape;
  };
  std::optional<Fused> fusion_of(const plan::Call& call);
  void add_fused(const backend::Checked<plan::Call>& checked, const Fused& fused, Timings* timings, Launcher& launcher);
  void add_transfers(const backend::Submission& submission, bool is_captured, Timings* timings, Launcher& launcher);

  hip::Device device_;
  const hip::Runtime& runtime_;
  const plan::BufferLayout& layout_;
  std::vector<int> local_rank_of_;
  transport::Health& health_;
  Kernels kernels_;
  std::unique_ptr<HostSignals> signals_;
  std::unique_ptr<Timings> timings_;
  hip::Memory tickets_;
  Context context_{};
  std::unique_ptr<StreamOrder> order_;
  std::unique_ptr<Fifos> fifos_;
  std::unique_ptr<ProgramStore> programs_;
  std::unique_ptr<memory::GpuRegistry> registry_;  ///< if there is an exporter
  std::unique_ptr<SmallKernel> small_;             ///< if the FIFOs have slots for it
  std::unique_ptr<CopyEngines> copy_engines_;
  hip::LiveGraphs graphs_with_copies_;
  os::Counter copy_engine_bytes_;
  os::Counter zero_copy_bytes_;
  std::unique_ptr<Proxy> proxy_;
  hip::Owned<hip::OpaqueStream> side_stream_;
  std::vector<hip::Stream> streams_;  ///< of the submission being launched
};

}  // namespace weft::gpu
