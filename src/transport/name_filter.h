#pragma once

#include <algorithm>
#include <string_view>

namespace weft::transport {

/// NCCL's lists of devices: prefixes, or after `=` whole names, or after `^` or `^=` those to avoid. Where a device has
/// a `port`, an entry may end in `:port`, and a rail may follow, which is ignored.
inline bool passes_filter(std::string_view filter, std::string_view name, std::string_view port = {}) {
  const bool avoid = filter.starts_with('^');
  filter.remove_prefix(avoid ? 1 : 0);
  const bool exact = filter.starts_with('=');
  filter.remove_prefix(exact ? 1 : 0);
  while (!filter.empty()) {
    std::string_view entry = filter.substr(0, filter.find(','));
    filter.remove_prefix(std::min(entry.size() + 1, filter.size()));
    if (const std::size_t colon = entry.find(':'); !port.empty() && colon != std::string_view::npos) {
      const std::string_view wanted = entry.substr(colon + 1, entry.find(':', colon + 1) - colon - 1);
      if (!wanted.empty() && wanted != port) continue;
      entry = entry.substr(0, colon);
    }
    if (!entry.empty() && (exact ? name == entry : name.starts_with(entry))) return !avoid;
  }
  return avoid;
}

}  // namespace weft::transport
