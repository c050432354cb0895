#include "plan/collective.h"

#include <algorithm>

#include "diag/fail.h"
#include "topology/formats/source_text.h"

namespace weft::plan {

Collective parse_collective(std::string_view name) {
  const auto bare = [](std::string_view spelling) {
    return joined(topology::split(topology::lower_case(spelling), "_-"), "");
  };
  const auto* found = std::ranges::find(collective_names, bare(name), bare);
  if (found == collective_names.end()) {
    fail(ErrorCode::invalid_argument, "unknown collective '{}'. Choose from {}.", printable(name),
         joined(collective_names));
  }
  return static_cast<Collective>(found - collective_names.begin());
}

int message_blocks(Collective collective, int ranks) {
  const Layout layout = layout_of({collective, 0}, ranks, 0);
  return std::max(layout.input_blocks, layout.output_blocks);
}

double bus_factor(Collective collective, int ranks) {
  if (has_root(collective) && !is_exchange(collective)) return 1;
  return (collective == Collective::all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

}  // namespace weft::plan
