#include "comm/suspension.h"

#include <algorithm>

#include "comm/gpu_fifos.h"
#include "hip/background.h"

namespace weft::comm {
namespace {

using bootstrap::Strings;
using Kind = health::CallRecord::Kind;

void await_frees(Dispatcher& rank) {
  const hip::Device& device = rank.device().value();
  while (!hip::await_background(*device.runtime, device.number)) {
    rank.check();
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

void release_fifos(Dispatcher& rank, const AllGather& all_gather) {
  rank.parts().gpu->fifos().release();
  await_frees(rank);
  // The memory is free once the last peer has let go of it.
  all_gather([] { return ""; });
  await_frees(rank);
}

}  // namespace

void suspend(Dispatcher& rank) {
  Parts& parts = rank.parts();
  if (parts.is_suspended) fail(ErrorCode::invalid_usage, "rank {} is suspended already.", rank.rank());
  if (!parts.gpu) {
    parts.is_suspended = true;
    return;
  }
  const hip::DeviceScope scope{*parts.device.value().runtime, parts.device.value().number};
  const AllGather all_gather = rank.all_gather_for(Kind::suspend);
  const Strings objections = all_gather([&] {
    rank.drain();
    return parts.gpu->can_move_fifos() ? "" : "no";
  });
  const bool moves = std::ranges::all_of(objections, &std::string::empty);
  if (moves) {
    all_gather([&] {
      parts.gpu->fifos().save();
      return "";
    });
  }
  parts.is_suspended = true;
  parts.has_released_fifos = moves;
  if (moves) release_fifos(rank, all_gather);
}

void resume(Dispatcher& rank) {
  Parts& parts = rank.parts();
  if (!parts.is_suspended) fail(ErrorCode::invalid_usage, "rank {} is not suspended.", rank.rank());
  if (parts.has_released_fifos) {
    const hip::DeviceScope scope{*parts.device.value().runtime, parts.device.value().number};
    const AllGather all_gather = rank.all_gather_for(Kind::resume);
    std::vector<int> host_ranks = parts.neighbours;
    std::erase(host_ranks, -1);
    try {
      const Strings refusals = connect_fifos(parts.gpu->fifos(), rank.rank(), host_ranks, all_gather);
      all_gather([&] {
        if (!refusals[rank.rank()].empty()) fail(ErrorCode::device, "{}", refusals[rank.rank()]);
        parts.gpu->relink();
        return "";
      });
    } catch (const Error&) {
      release_fifos(rank, all_gather);
      throw;
    }
    parts.gpu->fifos().forget_saved();
  }
  parts.is_suspended = parts.has_released_fifos = false;
}

MemoryUse memory_use(const Parts& parts) {
  if (!parts.gpu) return {.is_suspended = parts.is_suspended};
  const std::size_t fifo_bytes = parts.gpu->fifos().gpu_bytes();
  const bool can_move = parts.is_suspended ? parts.has_released_fifos : parts.gpu->can_move_fifos();
  const std::size_t pool_bytes = parts.relay_pool ? parts.relay_pool->own_bytes() : 0;
  std::size_t moe_bytes = 0;
  const std::scoped_lock lock{parts.moe_guard->mutex};
  for (const auto& exchange : parts.exchanges)
    moe_bytes += exchange && exchange->shape().on_gpu ? exchange->memory_bytes() : 0;
  return {can_move ? fifo_bytes : 0,
          parts.gpu->other_gpu_bytes() + pool_bytes + moe_bytes + (can_move ? 0 : fifo_bytes), parts.is_suspended};
}

}  // namespace weft::comm
