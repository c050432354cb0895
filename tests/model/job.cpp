#include "model/job.h"

#include <algorithm>

#include "model/extrapolation.h"
#include "model/pattern.h"

namespace weft::model {
namespace {

/// The norm's other buffers each have a block of `memory`, which is all 0. So the new residual is the plain sum.
constexpr std::uint64_t norm_blocks = 6;
RmsNorm norm_in(const Scenario& scenario, std::byte* memory, std::uint64_t block_bytes, std::byte* sums) {
  const bool quantizes = scenario.quantization != Quantization::none;
  return {
      .weight = memory + block_bytes,
      .residual = memory + 2 * block_bytes,
      .residual_output = sums,
      .quantization = scenario.quantization,
      .quantized = quantizes ? memory + 3 * block_bytes : nullptr,
      .tensor_scale = scenario.has_tensor_scale ? reinterpret_cast<const float*>(memory + 4 * block_bytes) : nullptr,
      .scales = quantizes && !scenario.has_tensor_scale ? memory + 4 * block_bytes : nullptr};
}

}  // namespace

std::vector<Job::Buffers> Job::enqueue(std::uint64_t block_bytes, Run& run) {
  std::vector<Buffers> all(ranks_.size());
  ranks_.on_each([&](int rank) {
    const auto allocate = [&](std::size_t bytes) {
      hip::Memory memory = ranks_.allocate(bytes);
      if (memory && scenario_.registered) ranks_[rank].register_buffer(memory.get(), bytes);
      return memory;
    };
    all[rank] = {allocate(scenario_.layout(rank % scenario_.ranks()).input_blocks * block_bytes),
                 allocate(scenario_.layout(rank % scenario_.ranks()).output_blocks * block_bytes)};
    if (scenario_.hidden > 0) all[rank].for_norm = allocate(norm_blocks * block_bytes);
  });
  ranks_.on_each([&](int rank) {
    Buffers& own = all[rank];
    comm::Arguments arguments{
        {scenario_.collective}, own.input.get(),
        own.output.get(),       block_bytes / size_of(scenario_.type),
        scenario_.type,         plan::reduces(scenario_.collective) ? std::optional{ReduceOp::sum} : std::nullopt};
    RmsNorm norm;
    const comm::Epilogue epilogue{.norm = &norm, .hidden = scenario_.hidden};
    if (own.for_norm) {
      norm = norm_in(scenario_, own.for_norm.get(), block_bytes, own.output.get());
      arguments.output = own.for_norm.get();
      arguments.epilogue = &epilogue;
    }
    ranks_[rank].run(arguments);
    ranks_[rank].finish();
    own.input_bytes =
        ranks_.backing_of(rank, own.input.get(), scenario_.layout(rank % scenario_.ranks()).input_blocks * block_bytes);
    own.output_bytes = ranks_.backing_of(rank, own.output.get(),
                                         scenario_.layout(rank % scenario_.ranks()).output_blocks * block_bytes);
    if (own.for_norm)
      std::ranges::fill(ranks_.backing_of(rank, own.for_norm.get(), norm_blocks * block_bytes), std::byte{});
    if (rank != 0) return;
    comm::Batch batch;
    ranks_[rank].add(batch, arguments);
    run.planned_us = ranks_[rank].simulated_us(batch);
  });
  return all;
}

void Job::deregister(const std::vector<Buffers>& buffers) const {
  if (!scenario_.registered) return;
  ranks_.on_each([&](int rank) {
    const Buffers& own = buffers[rank];
    if (own.input) ranks_[rank].deregister_buffer(own.input.get(), own.input_bytes.size());
    if (own.output) ranks_[rank].deregister_buffer(own.output.get(), own.output_bytes.size());
  });
}

Run Job::run(std::uint64_t warm_up_block_bytes, std::uint64_t block_bytes, std::uint64_t most_block_bytes,
             wave::timing::Options options) {
  Run run;
  const std::vector<Buffers> warm_up = enqueue(warm_up_block_bytes, run);
  const std::vector<std::size_t> firsts = ranks_.launch_counts();
  const std::vector<Buffers> buffers = enqueue(block_bytes, run);

  const std::optional<plan::Pipeline> pipeline = pipeline_in(ranks_.launches(0).at(firsts[0]), block_bytes);
  if (!pipeline || ranks_.launches(0).size() - firsts[0] > (scenario_.hidden > 0 ? 2 : 1))
    fail(ErrorCode::internal, "the call is not one launch of a pipeline.");
  run.pipeline = *pipeline;
  run.block_bytes_run = scenario_.hidden > 0 ? block_bytes : shortened_block_bytes(run.pipeline, most_block_bytes);

  const bool repeats = warm_up_block_bytes == block_bytes;
  const Pattern other{scenario_, warm_up_block_bytes, 1};
  const Pattern pattern{scenario_, run.block_bytes_run, 2};
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    shorten(ranks_.launches(rank)[firsts[rank]], block_bytes, run.block_bytes_run);
    if (repeats) shorten(ranks_.launches(rank).front(), block_bytes, block_bytes_of_one_round(run.pipeline));
    other.fill_input(rank % scenario_.ranks(), warm_up[rank].input_bytes);
    pattern.fill_input(
        rank % scenario_.ranks(),
        buffers[rank].input_bytes.first(scenario_.layout(rank % scenario_.ranks()).input_blocks * run.block_bytes_run));
  }
  static_cast<Timing&>(run) = ranks_.run(firsts, options);

  for (int rank = 0; rank < ranks_.size(); ++rank) {
    run.wrong += pattern.count_wrong(
        rank % scenario_.ranks(), buffers[rank].output_bytes.first(
                                      scenario_.layout(rank % scenario_.ranks()).output_blocks * run.block_bytes_run));
  }
  deregister(warm_up);
  deregister(buffers);
  return run;
}

}  // namespace weft::model
