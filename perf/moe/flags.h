#pragma once

#include <string>

#include "cli/command_line.h"
#include "perf/moe/workload.h"

namespace weft::perf {

/// The flags with which moe_perf and kernel_model describe a layer and its tokens.
struct MoeFlags {
  std::vector<int> tokens{128};
  int hidden = 7168;
  int experts = 256;
  int top_k = 8;
  std::string routing = "uniform";
  std::string layout = "packed";
  bool is_quantized = false;

  bool operator==(const MoeFlags&) const = default;
  void add_to(cli::CommandLine& command);

  /// One for each number of tokens and each routing. Throws `invalid_argument` with the cause.
  [[nodiscard]] std::vector<MoeWorkload> workloads(int ranks, DataType type, Quantization quantization) const;
  [[nodiscard]] MoeLayout chosen_layout() const;
};

std::string_view name_of(Routing routing);

/// In the order of Quantization.
std::vector<std::string> quantization_choices();
/// One of those. An empty name stands for none.
Quantization quantization_named(std::string_view name);
/// Likewise, but an empty name stands for the GPU's FP8 if tokens of this type can be quantised on the way.
Quantization dispatch_quantization(std::string_view name, DataType type, bool has_fnuz_float8);

}  // namespace weft::perf
