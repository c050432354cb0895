#pragma once

#include "job.h"
#include "moe_by_name.h"

namespace weft::pytorch {

/// The job refers to the arguments and holds no tensor, so it must run at once, on the caller's stream.
inline Job moe_call(MoeByName& moe, at::Device device, const std::string& member, const MoeByName::Fields& fields,
                    const std::vector<int>& table) {
  const char* title = member.starts_with("dispatch")  ? "weft:moe_dispatch"
                      : member.starts_with("combine") ? "weft:moe_combine"
                                                      : "weft:moe_set_up";
  Job job{c10d::OpType::ALLTOALL, title, {}, {}, device};
  job.calls.emplace_back(
      [&](Communicator& rank, const CallOptions& options) { moe.call(rank, member, fields, table, options.stream); });
  return job;
}

}  // namespace weft::pytorch
