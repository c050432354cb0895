#pragma once

#include "model/ranks.h"
#include "perf/moe/workload.h"

namespace weft::model {

/// An expert dispatch or combine, with equally many tokens on each rank.
struct MoeCall {
  static constexpr std::string_view dispatch_name = "moe_dispatch";
  static constexpr std::string_view combine_name = "moe_combine";

  bool is_combine;
  perf::MoeWorkload workload;
  MoeLayout layout;

  [[nodiscard]] std::string_view name() const { return is_combine ? combine_name : dispatch_name; }
  [[nodiscard]] std::size_t tokens() const { return workload.tokens.front(); }
  /// As a token travels, without its ids and weights.
  [[nodiscard]] std::size_t token_bytes() const {
    return is_combine ? workload.row_bytes() : workload.token_code_bytes() + workload.token_scale_bytes();
  }
};

struct MoeRun : Timing {
  std::uint64_t wrong = 0;
  std::string first_mistake;
  // Of the bytes that the routing needs: each token's, once for each other rank that it has chosen.
  double mean_bytes_to_others = 0;
  double link_limit_us = 0;
};

/// Runs a warm-up with other buffers, data and routing, and then the call.
MoeRun run_moe(const Scenario& scenario, const MoeCall& call, bool profiles);

}  // namespace weft::model
