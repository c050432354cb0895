#pragma once

#include "moe/cpu/crossing.h"
#include "moe/cpu/fault.h"
#include "moe/cpu/handle.h"
#include "moe/cpu/mailboxes.h"

namespace weft::moe::cpu {

/// What one rank's dispatches and combines both use.
///
/// Either call has three steps. `send` and `receive` use the application's buffers, and never wait. Between them,
/// `meet` waits for the other ranks and uses none of those buffers, so it can run in the background.
struct Station {
  /// Rows of more bytes than this would only push each other and their sources out of the caches.
  static constexpr std::size_t most_cached_bytes = 4 << 20;

  /// All ranks make theirs together.
  Station(const SetUp& set_up, host::HostBackend& backend)
      : routes{set_up.shape, set_up.hosts}, health{set_up.health}, handles{routes}, mailboxes{set_up, routes, backend} {
    set_up.all_gather([&] {
      if (routes.hosts.count() > 1) crossing = std::make_unique<Crossing>(routes, health, backend);
      return "";
    });
  }

  /// A handle from an earlier dispatch, for a call whose buffers hold so many tokens.
  [[nodiscard]] Handle open_handle(const void* memory, std::size_t tokens) const {
    const Handle handle{memory, handles};
    if (!handle.is_sealed()) report(health, Fault::bad_handle, routes.shape.rank);
    const std::uint32_t dispatched = handle.tokens_by_box()[0];
    if (dispatched > tokens) report(health, Fault::bad_token_count, routes.shape.rank, tokens, dispatched);
    return handle;
  }

  [[nodiscard]] Box own_box() const { return mailboxes.box_of(routes.shape.rank); }

  const Routes routes;
  transport::Health& health;
  const Handle::Format handles;
  Mailboxes mailboxes;
  std::unique_ptr<Crossing> crossing;  ///< null on one host
};

}  // namespace weft::moe::cpu
