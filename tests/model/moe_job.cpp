#include "model/moe_job.h"

#include <algorithm>

#include "comm/moe_rank.h"
#include "model/link_time.h"
#include "numeric/mx.h"
#include "perf/moe/reference.h"

namespace weft::model {
namespace {

using perf::MoeReference;
using perf::MoeWorkload;

/// A longer call hardly depends on the one before it.
constexpr std::size_t most_warm_up_tokens = 128;

/// One rank's buffers for one workload. Launches are only recorded, so their inputs are written after them.
class Buffers {
 public:
  Buffers(const Ranks& ranks, int rank, comm::MoeRank& moe, const MoeWorkload& workload, MoeLayout layout)
      : ranks_{ranks}, rank_{rank}, moe_{moe}, layout_{layout}, reference_{workload, rank, {.layout = layout}} {}

  [[nodiscard]] const MoeReference& reference() const { return reference_; }

  /// `form` is the workload, or one that differs from it only in how tokens travel.
  void dispatch(const MoeWorkload& form) {
    const bool is_by_token = layout_ == MoeLayout::by_token;
    const std::size_t rows = reference_.row_capacity();
    const std::size_t groups = reference_.counts().size();
    const std::size_t top_k = form.options.top_k;
    const perf::Bytes input = form.input(rank_);
    const perf::Bytes scales = form.input_scales(rank_);
    const std::vector<std::int32_t> ids = form.expert_ids(rank_);
    const std::vector<float> weights = form.weights(rank_);
    handle_ = ranks_.allocate(moe_.exchange().handle_bytes());
    const MoeDispatch call{.tokens = form.tokens[rank_],
                           .input = allocate(input.size()),
                           .expert_ids = allocate<std::int32_t>(ids.size()),
                           .weights = allocate<float>(weights.size()),
                           .quantization = form.quantization,
                           .is_quantized = form.is_quantized,
                           .input_scales = allocate(scales.size()),
                           .scale_bytes = form.scale_bytes,
                           .layout = layout_,
                           .row_capacity = rows,
                           .rows = allocate(rows * form.token_code_bytes()),
                           .row_scales = allocate(rows * form.token_scale_bytes()),
                           .row_weights = allocate<float>(is_by_token ? rows * top_k : rows),
                           .row_slots = allocate<std::int32_t>(is_by_token ? rows * top_k : 0),
                           .counts = allocate<std::int32_t>(groups),
                           .offsets = allocate<std::int32_t>(groups),
                           .handle = handle_.get()};
    moe_.start(call, moe::Halves::both, nullptr);
    ranks_[rank_].finish();
    std::ranges::copy(input, on_cpu<std::byte>(call.input));
    std::ranges::copy(scales, on_cpu<std::byte>(call.input_scales));
    std::ranges::copy(ids, on_cpu<std::int32_t>(call.expert_ids));
    std::ranges::copy(weights, on_cpu<float>(call.weights));
    delivery_ = {on_cpu<std::byte>(call.rows),      on_cpu<std::byte>(call.row_scales),
                 on_cpu<float>(call.row_weights),   on_cpu<std::int32_t>(call.row_slots),
                 on_cpu<std::int32_t>(call.counts), on_cpu<std::int32_t>(call.offsets)};
  }

  /// The dispatch must have run. Of its buffers, only the handle stays.
  void combine() {
    memory_.clear();
    const MoeWorkload& workload = reference_.workload();
    const std::size_t rows = reference_.row_capacity();
    const MoeCombine call{.handle = handle_.get(),
                          .row_capacity = rows,
                          .rows = allocate(rows * workload.row_bytes()),
                          .row_weights = allocate<float>(rows),
                          .tokens = workload.tokens[rank_],
                          .output = allocate(workload.tokens[rank_] * workload.row_bytes())};
    moe_.start(call, moe::Halves::both, nullptr);
    ranks_[rank_].finish();
    reference_.write_expert_outputs(on_cpu<std::byte>(call.rows), on_cpu<float>(call.row_weights), nullptr);
    output_ = on_cpu<std::byte>(call.output);
  }

  /// Of the last call.
  [[nodiscard]] MoeReference::Mistakes mistakes() const {
    return output_ != nullptr ? reference_.check_combine(output_, nullptr) : reference_.check_dispatch(delivery_);
  }

 private:
  template <typename T = std::byte>
  T* allocate(std::size_t count) {
    return reinterpret_cast<T*>(memory_.emplace_back(ranks_.allocate(count * sizeof(T))).get());
  }

  template <typename T>
  T* on_cpu(const void* buffer) const {
    return buffer != nullptr ? reinterpret_cast<T*>(ranks_.backing_of(rank_, buffer, 1).data()) : nullptr;
  }

  const Ranks& ranks_;
  int rank_;
  comm::MoeRank& moe_;
  MoeLayout layout_;
  MoeReference reference_;
  std::vector<hip::Memory> memory_;
  hip::Memory handle_;
  MoeReference::Delivery delivery_;
  const std::byte* output_ = nullptr;
};

MoeWorkload warm_up_for(MoeWorkload workload) {
  for (std::size_t& tokens : workload.tokens) tokens = std::min(tokens, most_warm_up_tokens);
  ++workload.routing_seed;
  ++workload.data_seed;
  return workload;
}

/// A combine needs only the dispatch's handle, so that dispatch carries as few bytes as it can.
MoeWorkload cheapest_form(MoeWorkload workload) {
  workload.is_quantized = workload.options.hidden % numeric::mx_block == 0;
  workload.quantization = workload.is_quantized ? Quantization::mxfp4 : Quantization::none;
  if (workload.is_quantized) workload.scale_bytes = 0;
  return workload;
}

void count_traffic(const Scenario& scenario, const Ranks& ranks, const MoeCall& call, const perf::TokenCounts& tokens,
                   MoeRun& run) {
  Matrix bytes(ranks.size(), std::vector<double>(ranks.size()));
  for (int owner = 0; owner < ranks.size(); ++owner) {
    for (int chosen = 0; chosen < ranks.size(); ++chosen) {
      if (owner == chosen) continue;
      const auto needed = static_cast<double>(tokens[owner][chosen] * call.token_bytes());
      (call.is_combine ? bytes[chosen][owner] : bytes[owner][chosen]) = needed;
      run.mean_bytes_to_others += needed / ranks.size();
    }
  }
  run.link_limit_us = least_link_us(ranks.machine(), scenario.gpus, bytes);
}

}  // namespace

MoeRun run_moe(const Scenario& scenario, const MoeCall& call, bool profiles) {
  Ranks ranks{scenario};
  std::vector<std::optional<comm::MoeRank>> moes(ranks.size());
  ranks.on_each([&](int rank) { moes[rank].emplace(ranks[rank], call.workload.options); });

  using AllBuffers = std::vector<std::unique_ptr<Buffers>>;
  const auto dispatch = [&](const MoeWorkload& workload) {
    AllBuffers all(ranks.size());
    ranks.on_each([&](int rank) {
      all[rank] = std::make_unique<Buffers>(ranks, rank, *moes[rank], workload, call.layout);
      all[rank]->dispatch(call.is_combine ? cheapest_form(workload) : workload);
    });
    return all;
  };
  const AllBuffers warm_up = dispatch(warm_up_for(call.workload));
  std::vector<std::size_t> firsts = ranks.launch_counts();
  const AllBuffers timed = dispatch(call.workload);
  if (call.is_combine) {
    ranks.run(firsts, {});
    ranks.on_each([&](int rank) { warm_up[rank]->combine(); });
    firsts = ranks.launch_counts();
    ranks.on_each([&](int rank) { timed[rank]->combine(); });
  }
  MoeRun run{ranks.run(firsts, {.profile = profiles})};

  std::vector<MoeReference::Mistakes> mistakes(ranks.size());
  ranks.on_each([&](int rank) { mistakes[rank] = timed[rank]->mistakes(); });
  for (const auto& [count, first] : mistakes) {
    if (run.wrong == 0) run.first_mistake = first;
    run.wrong += count;
  }
  count_traffic(scenario, ranks, call, timed.front()->reference().tokens_to_ranks(), run);
  return run;
}

}  // namespace weft::model
