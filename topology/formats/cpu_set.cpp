#include "topology/formats/cpu_set.h"

#include <cstdint>
#include <vector>

#include "diag/fail.h"
#include "topology/formats/source_text.h"
#include "topology/views/table.h"

namespace weft::topology {
namespace {
constexpr std::size_t max_cpus = 8192;
}  // namespace

std::string cpu_list_from_mask(std::string_view mask) {
  const auto words = split(mask, ",");
  if (words.size() * 32 > max_cpus) return {};
  std::vector<int> cpus;
  int first = 0;
  for (auto word = words.rbegin(); word != words.rend(); ++word, first += 32) {
    const auto bits = parse_integer<std::uint32_t>(*word, 16);
    if (!bits) return {};
    for (int bit = 0; bit < 32; ++bit) {
      if ((*bits >> bit & 1) != 0) cpus.push_back(first + bit);
    }
  }
  return format_ranges(cpus);
}

std::string cpu_mask_from_list(std::string_view list) {
  std::vector<std::uint32_t> words;
  for (const std::string_view run : split(list, ",")) {
    const auto first = parse_integer<std::size_t>(run.substr(0, run.find('-')));
    const auto last = parse_integer<std::size_t>(run.substr(run.find('-') + 1));
    if (!first || !last || *last >= max_cpus) return {};
    if (words.size() <= *last / 32) words.resize(*last / 32 + 1);
    for (std::size_t cpu = *first; cpu <= *last; ++cpu) words[cpu / 32] |= 1U << cpu % 32;
  }
  std::vector<std::string> spelled;
  for (auto word = words.rbegin(); word != words.rend(); ++word) spelled.push_back(text("{:08x}", *word));
  return joined(spelled, ",");
}

}  // namespace weft::topology
