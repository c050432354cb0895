#include "moe/cpu/handle.h"

#include <cstring>

#include "transport/listener.h"

namespace weft::moe::cpu {
namespace {

/// A host's first rank has the most guests.
std::size_t most_boxes_of(const Hosts& hosts) {
  std::size_t most = 0;
  for (int host = 0; host < hosts.count(); ++host) {
    most = std::max(most, 1 + hosts.guests_of(hosts.ranks_of(host).front()).size());
  }
  return most;
}

/// Each step can be undone, so a change within one word always changes the result.
template <typename Item>
std::uint64_t mixed(std::uint64_t digest, std::span<Item> items) {
  const auto add = [&](const std::byte* from, std::size_t bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, from, bytes);
    digest = (digest ^ word) * 0xbf58'476d'1ce4'e5b9;
    digest ^= digest >> 29;
  };
  std::span bytes = std::as_bytes(items);
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) add(bytes.data(), 8);
  add(bytes.data(), bytes.size());
  return digest;
}

}  // namespace

Handle::Format::Format(const Routes& routes)
    : top_k{routes.shape.top_k},
      max_tokens{routes.shape.max_tokens},
      most_boxes{most_boxes_of(routes.hosts)},
      most_arrivals{max_tokens * routes.shape.ranks},
      key{transport::random_secret()[0]},
      arrivals_at{sizeof(Head) + most_boxes * sizeof(std::uint32_t)},
      rows_at{arrivals_at + most_arrivals * sizeof(Arrival)},
      slots_at{rows_at + most_arrivals * top_k * sizeof(std::int32_t)},
      bytes{(slots_at + most_boxes * max_tokens * top_k * sizeof(Slot) + 15) / 16 * 16} {}

std::uint64_t Handle::digest() const {
  const std::size_t count = head().arrivals;
  std::uint64_t digest = mixed(format_.key, std::span{start_, format_.arrivals_at}.subspan(sizeof head().digest));
  digest = mixed(digest, std::span{arrivals(), count});
  digest = mixed(digest, std::span{rows(0).data(), count * format_.top_k});
  for (std::size_t box = 0; box < format_.most_boxes; ++box) digest = mixed(digest, slots(box));
  return digest;
}

bool Handle::is_sealed() const {
  return head().arrivals <= format_.most_arrivals && std::ranges::max(tokens_by_box()) <= format_.max_tokens &&
         head().digest == digest();
}

}  // namespace weft::moe::cpu
