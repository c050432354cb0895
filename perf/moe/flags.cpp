#include "perf/moe/flags.h"

#include <algorithm>
#include <array>
#include <utility>

#include "diag/fail.h"
#include "plan/moe.h"

namespace weft::perf {
namespace {

/// In the order of MoeLayout.
constexpr std::array layout_names{"packed", "batched", "by_token"};

}  // namespace

void MoeFlags::add_to(cli::CommandLine& command) {
  command.numbers("--tokens", tokens, "The tokens that each rank sends to experts, or several numbers, as in 1,128");
  command.number("--hidden", hidden, 1, plan::moe_max_hidden, "The elements of such a token");
  command.number("--experts", experts, 1, plan::moe_max_slots, "Of all ranks together");
  command.number("--top-k", top_k, 1, plan::moe_max_top_k, "The experts that each token chooses");
  command.choice("--routing", routing, {"uniform", "skewed", "both"}, "How it chooses them; skewed is by Zipf's law");
  command.choice("--layout", layout, {layout_names.begin(), layout_names.end()},
                 "Of the rows that a dispatch delivers");
  command.flag("--quantized-input", is_quantized, "The tokens are quantised already, and not on the way");
}

std::vector<MoeWorkload> MoeFlags::workloads(int ranks, DataType type, Quantization quantization) const {
  if (tokens.empty()) fail(ErrorCode::invalid_argument, "--tokens needs a number.");
  if (top_k > experts) fail(ErrorCode::invalid_argument, "--top-k {} is more than the {} experts.", top_k, experts);
  if (is_quantized && quantization == Quantization::none) {
    fail(ErrorCode::invalid_argument, "--quantized-input needs a --quantization.");
  }
  std::vector<MoeWorkload> all;
  for (const int count : tokens) {
    if (count < 1 || std::cmp_greater(count, plan::moe_max_tokens)) {
      fail(ErrorCode::invalid_argument, "--tokens goes from 1 to {}, not {}.", plan::moe_max_tokens, count);
    }
    for (const Routing each : {Routing::uniform, Routing::skewed}) {
      if (routing != "both" && routing != name_of(each)) continue;
      all.push_back({.options = {.experts = experts,
                                 .top_k = top_k,
                                 .hidden = static_cast<std::size_t>(hidden),
                                 .max_tokens = static_cast<std::size_t>(count),
                                 .type = type},
                     .tokens = std::vector<std::size_t>(ranks, count),
                     .routing = each,
                     .quantization = quantization,
                     .is_quantized = is_quantized});
    }
  }
  return all;
}

MoeLayout MoeFlags::chosen_layout() const {
  return static_cast<MoeLayout>(std::ranges::find(layout_names, layout) - layout_names.begin());
}

std::string_view name_of(Routing routing) { return routing == Routing::skewed ? "skewed" : "uniform"; }

std::vector<std::string> quantization_choices() {
  return {"none", "float8_e4m3", "float8_e4m3_fnuz", "mxfp4", "mxfp8"};
}

Quantization quantization_named(std::string_view name) {
  const std::vector<std::string> names = quantization_choices();
  return name.empty() ? Quantization::none : static_cast<Quantization>(std::ranges::find(names, name) - names.begin());
}

Quantization dispatch_quantization(std::string_view name, DataType type, bool has_fnuz_float8) {
  if (!name.empty() || type == DataType::float32) return quantization_named(name);
  return has_fnuz_float8 ? Quantization::float8_e4m3_fnuz : Quantization::float8_e4m3;
}

}  // namespace weft::perf
