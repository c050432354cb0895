#include "plan/moe.h"

#include "diag/fail.h"

namespace weft::plan {
namespace {

std::string words_for(MoeFault::Kind kind, int reporter, int rank, int token, std::int64_t value) {
  using enum MoeFault::Kind;
  switch (kind) {
    case bad_id:
      return text("token {} of rank {} has the expert id {}{}, which is out of range.", token, rank, value,
                  value == INT32_MAX   ? " or more"
                  : value == INT32_MIN ? " or less"
                                       : "");
    case unplaced_expert:
      return text("token {} of rank {} has chosen expert {}, which no slot holds.", token, rank, value);
    case bad_token_count:
      if (value < 0) return text("rank {} has a token count of {}.", rank, value);
      return text("token {} of rank {} is beyond the call's buffers: the rank has {} tokens.", token, rank, value);
    case no_row:
      return text("token {} of rank {} does not fit into the {} rows that rank {} has for it. Raise the row capacity.",
                  token, rank, value, reporter);
    case bad_handle: return text("rank {} gave a handle that no dispatch of this Moe has written.", rank);
    case other_handle: return text("ranks {} and {} gave the handles of different dispatches.", reporter, rank);
    case missing_half: return text("rank {} began a Moe's call before the receive half of its last one had run.", rank);
    case none: break;
  }
  return text("rank {} has reported an unknown fault of a Moe.", reporter);
}

}  // namespace

Error MoeFault::explain(int reporter) const {
  return {ErrorCode::invalid_usage, words_for(kind, reporter, static_cast<int>(rank), static_cast<int>(token), value)};
}

}  // namespace weft::plan
