// How a Rank runs calls. Its start-up and end are in rank.cpp.

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "comm/rank.h"

namespace weft::comm {
namespace {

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

/// Pairs a rank's sends to itself with its receives from itself, in order, and gives `copy` each pair.
template <typename Copy>
void copy_own_transfers(const std::vector<plan::PeerTransfer>& own, int rank, const Copy& copy) {
  std::vector<const plan::PeerTransfer*> sends;
  std::vector<const plan::PeerTransfer*> receives;
  for (const plan::PeerTransfer& transfer : own) (transfer.sends ? sends : receives).push_back(&transfer);
  if (!std::ranges::equal(sends, receives, {}, &plan::PeerTransfer::bytes, &plan::PeerTransfer::bytes)) {
    fail(ErrorCode::invalid_usage,
         "rank {}'s sends to itself and receives from itself must be in one group, and match in size.", rank);
  }
  for (std::size_t i = 0; i < sends.size(); ++i) {
    if (receives[i]->data != sends[i]->data) copy(*receives[i], *sends[i]);
  }
}

}  // namespace

std::byte* Rank::gpu_address_of(const void* pointer) const {
  if (!device_) return nullptr;
  hip::PointerAttributes attributes{};
  const hip::Runtime& runtime = *device_->runtime;
  const bool known = runtime.tolerate(runtime.pointer_get_attributes(&attributes, pointer)) &&
                     attributes.type != hip::memory_unregistered;
  if (!known && !device_->reaches_all_memory) return nullptr;
  return static_cast<std::byte*>(known && attributes.device_pointer != nullptr ? attributes.device_pointer
                                                                               : const_cast<void*>(pointer));
}

template <typename Byte>
bool Rank::move_to_gpu(Byte*& pointer) const {
  std::byte* reached = gpu_address_of(pointer);
  if (reached == nullptr) return false;
  if (!gpu_) fail(ErrorCode::invalid_usage, "rank {} gave a buffer in GPU memory, but {}.", rank_, why_no_gpu_);
  pointer = reached;
  return true;
}

bool Rank::runs_on_gpu(plan::Call& call) const {
  if (!device_ && call.factor.on_gpu == nullptr) return false;
  const std::string_view name = plan::name_of(call.request.collective);
  const bool has_both = call.input != nullptr && call.output != nullptr;
  const bool on_gpu = call.input != nullptr ? move_to_gpu(call.input) : move_to_gpu(call.output);
  if (has_both && move_to_gpu(call.output) != on_gpu) {
    fail(ErrorCode::invalid_argument,
         "{} on rank {}: the GPU can reach the {} but not the {}. Keep both in the same kind of memory.", name, rank_,
         on_gpu ? "input" : "output", on_gpu ? "output" : "input");
  }
  if (call.factor.on_gpu != nullptr && move_to_gpu(call.factor.on_gpu) != on_gpu) {
    fail(ErrorCode::invalid_argument, "{} on rank {}: the factor is not in the same kind of memory as the buffers.",
         name, rank_);
  }
  return on_gpu;
}

const plan::Plan& Rank::plan_for(plan::Planner& planner, const plan::Call& call) {
  if (const plan::Plan* known = planner.find(call.request, call.block_bytes)) [[likely]] {
    return *known;
  }
  const plan::Plan& made = planner.plan(call.request, call.block_bytes, rank_);
  if (rank_ == 0) {
    log(LogLevel::info, text("{} of blocks from {} bytes on the {}: {}.", plan::name_of(call.request.collective),
                             std::bit_floor(call.block_bytes), &planner == gpu_planner_.get() ? "GPU" : "CPU",
                             made.choice.algorithm->name));
  }
  return made;
}

void Rank::run_on_cpu(const plan::Call& call) {
  const plan::Plan& chosen = plan_for(*cpu_planner_, call);
  cpu_->run(*chosen.schedule, chosen.pipeline(call.block_bytes), call);
}

void Rank::launch_on_gpu(const plan::Call& call) {
  const plan::Plan& chosen = plan_for(*gpu_planner_, call);
  gpu_->launch(*chosen.schedule, chosen.pipeline(call.block_bytes), call);
}

void Rank::run(const Arguments& arguments) {
  const CallScope scope{in_call_};
  plan::Call call = check_call(arguments, rank_, size_);
  check();
  if (call.block_bytes == 0) return;
  if (runs_on_gpu(call)) {
    launch_on_gpu(call);
  } else {
    worker_.drain();
    run_on_cpu(call);
  }
}

void Rank::add(Batch& batch, const Arguments& arguments) const {
  plan::Call call = check_call(arguments, rank_, size_);
  if (call.block_bytes > 0) (runs_on_gpu(call) ? batch.gpu : batch.cpu).collectives.push_back(call);
}

void Rank::add(Batch& batch, const TransferArguments& arguments) const {
  plan::PeerTransfer transfer = check_transfer(arguments, rank_, size_);
  if (transfer.bytes == 0) return;
  Batch::Side& side = move_to_gpu(transfer.data) ? batch.gpu : batch.cpu;
  (transfer.peer == rank_ ? side.own_transfers : side.transfers).push_back(transfer);
}

void Rank::add_barrier(Batch& batch) {
  batch.cpu.collectives.push_back({{}, &barrier_token_, &barrier_token_, 1, DataType::uint8, ReduceOp::max, true});
}

// As in RCCL, a group's collectives come first, in order, and then all its transfers at once.
void Rank::run_side(const Batch::Side& side) {
  check();
  copy_own_transfers(side.own_transfers, rank_,
                     [](const auto& to, const auto& from) { std::memmove(to.data, from.data, to.bytes); });
  for (const plan::Call& call : side.collectives) run_on_cpu(call);
  cpu_->run(side.transfers);
}

void Rank::run_on_cpu(const Batch::Side& side) {
  const CallScope scope{in_call_};
  worker_.drain();
  run_side(side);
}

std::shared_future<void> Rank::start_on_cpu(Batch::Side side) {
  return worker_.submit([this, side = std::move(side)] { run_side(side); });
}

void Rank::launch_on_gpu(const Batch::Side& side) {
  if (side.empty()) return;
  const CallScope scope{in_call_};
  check();
  copy_own_transfers(side.own_transfers, rank_, [&](const auto& to, const auto& from) { gpu_->copy(to, from); });
  for (const plan::Call& call : side.collectives) launch_on_gpu(call);
  gpu_->launch(side.transfers);
}

double Rank::simulated_us(const Batch& batch) {
  worker_.drain();
  double total = 0;
  for (const auto& [side, planner] : {std::pair{&batch.cpu, cpu_planner_.get()}, {&batch.gpu, gpu_planner_.get()}}) {
    for (const plan::Call& call : side->collectives) {
      total += planner->choices(call.request, call.block_bytes).front().time_us;
    }
  }
  return total;
}

template <typename Plain>
std::vector<Plain> Rank::gather_on_cpu(const Plain& own) {
  std::vector<Plain> all(size_);
  Batch::Side side;
  side.collectives.push_back({{plan::Collective::all_gather},
                              reinterpret_cast<const std::byte*>(&own),
                              reinterpret_cast<std::byte*>(all.data()),
                              sizeof own,
                              DataType::uint8});
  run_on_cpu(side);
  return all;
}

std::optional<Rank::Share> Rank::agree_on_split(int colour, int key, const Settings& settings) {
  const auto choices = gather_on_cpu(std::array{colour, key});
  std::vector<int> members;
  for (int rank = 0; colour >= 0 && rank < size_; ++rank) {
    if (choices[rank][0] == colour) members.push_back(rank);
  }
  std::ranges::stable_sort(members, {}, [&](int rank) { return choices[rank][1]; });
  const auto ids = gather_on_cpu(!members.empty() && members[0] == rank_ ? create_unique_id(settings) : UniqueId{});
  if (members.empty()) return std::nullopt;
  return Share{ids[members[0]], static_cast<int>(std::ranges::find(members, rank_) - members.begin()),
               static_cast<int>(members.size())};
}

}  // namespace weft::comm
