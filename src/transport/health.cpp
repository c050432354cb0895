#include "transport/health.h"

#include "diag/fail.h"

namespace weft::transport {

std::optional<Error> Health::failure() const {
  const std::scoped_lock lock{mutex_};
  return failure_;
}

void Health::throw_if_failed() const {
  if (!failed()) return;
  if (const auto error = failure()) throw Error{*error};
}

void Health::report(const Error& error) {
  const std::scoped_lock lock{mutex_};
  if (failure_) return;
  failure_ = error;
  if (spread_) spread_(error);
  failed_.store(true, std::memory_order_release);
}

void Health::report_mismatch(int peer) {
  report({ErrorCode::invalid_usage,
          text("{} and {} disagree about a call. All ranks must give the same collective, count, "
               "type, operation and root, in the same order.",
               name_of(rank_), name_of(peer))});
}

void Health::report_departure(int peer) {
  report({ErrorCode::remote,
          text("{} has exited or closed its communicator while {} still needs it. Look at that rank's log "
               "for the cause.",
               name_of(peer), name_of(rank_))});
}

void Health::abort() {
  aborted_ = true;
  report({ErrorCode::invalid_usage, text("the communicator was aborted on {}.", name_of(rank_))});
}

void Health::on_failure(std::function<void(const Error&)> spread) {
  const std::scoped_lock lock{mutex_};
  spread_ = std::move(spread);
}

}  // namespace weft::transport
