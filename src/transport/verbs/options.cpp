#include "transport/verbs/options.h"

#include <algorithm>
#include <tuple>

#include "transport/name_filter.h"

namespace weft::transport {

bool is_selected(std::string_view filter, std::string_view device, int port) {
  return filter.empty() || passes_filter(filter, device, std::to_string(port));
}

int best_gid(const std::vector<GidEntry>& entries) {
  const auto best = std::ranges::min_element(
      entries, {}, [](const GidEntry& entry) { return std::tuple{!entry.roce_v2, entry.link_local, !entry.ipv4}; });
  return best == entries.end() ? -1 : best->index;
}

}  // namespace weft::transport
