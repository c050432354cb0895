#include "moe/gpu/layout.h"

#include <bit>
#include <utility>

#include "diag/fail.h"

namespace weft::moe {
namespace {

/// Gives out consecutive stretches of whole lines.
struct Cursor {
  std::size_t end = 0;

  std::size_t take(std::size_t bytes) { return std::exchange(end, end + rounded_up(bytes, line_bytes)); }
};

/// That any rank of a host serves. None serves more than the first.
std::size_t most_sources_on(const Hosts& hosts, int host) {
  return hosts.guests_of(hosts.ranks_of(host).front()).size() + 1;
}

gpu::MoeBox box_of(const Shape& shape) {
  Cursor cursor;
  const auto take = [&](std::size_t bytes) { return static_cast<std::uint32_t>(cursor.take(bytes)); };
  take(sizeof(gpu::MoeHeader));
  return {.counts = take(std::size_t{4} * shape.slots),
          .entries = take(std::size_t{4} * choice_room_of(shape)),
          .flags = take(std::size_t{8} * shape.max_tokens),
          .bytes = take(0)};
}

}  // namespace

std::uint32_t choice_shift_of(const Shape& shape) { return std::bit_width(shape.top_k - 1); }

std::uint32_t choice_room_of(const Shape& shape) {
  return static_cast<std::uint32_t>(rounded_up(shape.max_tokens << choice_shift_of(shape), 4));
}

// Codes with scales are never longer than the plain token.
std::uint32_t longest_row_of(const Shape& shape) {
  return static_cast<std::uint32_t>(rounded_up(shape.row_bytes() + 8 * shape.top_k + 4, line_bytes));
}

gpu::MoeHandleLayout handle_layout_of(const Shape& shape, const Hosts& hosts) {
  const std::size_t choice_bytes = std::size_t{4} * choice_room_of(shape);
  // Handles have the same size on all ranks.
  std::size_t sources = 1;
  for (int host = 0; host < hosts.count(); ++host) sources = std::max(sources, most_sources_on(hosts, host));
  Cursor cursor;
  cursor.take(sizeof(gpu::MoeHandle));
  return {.tokens = cursor.take(std::size_t{4} * shape.ranks),
          .crossed_tokens = cursor.take(std::size_t{4} * hosts.count()),
          .crossings = cursor.take(hosts.count() > 1 ? choice_bytes : 0),
          .slots = cursor.take(sources * choice_bytes),
          .rows = cursor.take(shape.ranks * choice_bytes),
          .numbers = cursor.take(hosts.count() > 1 ? std::size_t{4} * shape.ranks * shape.max_tokens : 0),
          .bytes = cursor.end};
}

InboxLayout::InboxLayout(const Shape& shape, const Hosts& hosts, const plan::Fabric& fabric,
                         const plan::TransferRoutes& routes)
    : local_ranks_{hosts.neighbours_of(shape.rank).size()}, box_{box_of(shape)} {
  const auto local_ranks = static_cast<int>(local_ranks_);
  const auto for_each_pair = [&](const auto& visit) {
    for (int from = 0; from < local_ranks; ++from) {
      for (int to = 0; to < local_ranks; ++to) visit(from, to);
    }
  };
  const auto is_cut = [&](int from, int to) {
    return from != to && fabric.route(fabric.site_of(from), fabric.site_of(to)).kind == plan::Route::Kind::forbidden;
  };
  const auto holder = [&](int from, int to, std::uint32_t route) {
    const int found = from == to ? to : routes.holder(from, to, route);
    if (!is_cut(from, found) && !is_cut(found, to)) return found;
    const std::vector<int>& ranks = hosts.neighbours_of(shape.rank);
    fail(ErrorCode::invalid_usage, "a Moe needs a GPU that both rank {} and rank {} reach without a dead link.",
         ranks[from], ranks[to]);
  };
  for_each_pair([&](int from, int to) {
    for (std::uint32_t route = 0; route < most_routes; ++route) {
      if (holder(from, to, route) != to) routes_ = most_routes;
    }
  });
  const std::size_t sources = most_sources_on(hosts, hosts.host_of(shape.rank));
  route_rows_ = (shape.max_tokens - 1) / routes_ + 1;
  turn_bytes_ = sources * route_rows_ * longest_row_of(shape);

  std::vector<Cursor> cursors(local_ranks_);
  for_each_pair([&](int from, int to) {
    // Polls of a third GPU would load its links, so flags lie there only if they cannot get to the receiver.
    const int keeper = is_cut(from, to) ? holder(from, to, 0) : to;
    boxes_.push_back({keeper, cursors[keeper].take(2 * sources * box_.bytes)});
  });
  for (const Cursor& cursor : cursors) box_bytes_.push_back(cursor.end);
  for_each_pair([&](int from, int to) {
    for (std::uint32_t route = 0; route < routes_; ++route) {
      const int keeper = holder(from, to, route);
      rows_.push_back({keeper, cursors[keeper].take(2 * turn_bytes_)});
    }
  });
  for (const Cursor& cursor : cursors) bytes_.push_back(cursor.end);
}

}  // namespace weft::moe
