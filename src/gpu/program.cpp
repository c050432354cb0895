#include "gpu/program.h"

#include <algorithm>

#include "diag/fail.h"

namespace weft::gpu {
namespace {
constexpr std::size_t chunk_bytes = 2 << 20;
}  // namespace

ProgramStore::ProgramStore(const hip::Runtime& runtime, hip::Stream stream,
                           std::function<Connection(plan::Rank)> connect)
    : runtime_{runtime}, stream_{stream}, connect_{std::move(connect)} {
  reserve(chunk_bytes);
}

void ProgramStore::reserve(std::size_t bytes) {
  if (bytes <= room_) return;
  const std::size_t size = std::max(bytes, chunk_bytes);
  next_ = chunks_.emplace_back(hip::allocate(runtime_, size, hip::malloc_default)).get();
  room_ = size;
}

template <typename T>
const T* ProgramStore::upload(const std::vector<T>& items) {
  if (items.empty()) return nullptr;
  // Whole cache lines, so that a running kernel has not already cached the place where the next upload lands.
  const std::size_t bytes = (items.size() * sizeof(T) + 127) / 128 * 128;
  reserve(bytes);
  std::byte* place = next_;
  hip::copy(runtime_, place, items.data(), items.size() * sizeof(T), stream_);
  next_ += bytes;
  room_ -= bytes;
  return reinterpret_cast<const T*>(place);
}

const Connection* ProgramStore::connection_to(plan::Rank peer) {
  const Connection*& known = connections_[peer];
  if (known == nullptr) known = upload(std::vector{connect_(peer)});
  return known;
}

const Program& ProgramStore::program_for(const plan::Schedule& schedule) {
  if (const auto known = programs_.find(&schedule); known != programs_.end()) return known->second;
  if (schedule.peers.size() > max_peers) {
    fail(ErrorCode::invalid_usage, "this collective needs {} peers of one GPU, and the limit is {}.",
         schedule.peers.size(), max_peers);
  }
  std::vector<Connection> connections;
  connections.reserve(schedule.peers.size());
  for (const plan::Rank peer : schedule.peers) connections.push_back(connect_(peer));
  return programs_[&schedule] = {upload(schedule.steps),
                                 upload(schedule.operands),
                                 upload(schedule.steps_before),
                                 upload(schedule.sent),
                                 upload(schedule.received),
                                 upload(connections),
                                 static_cast<std::uint32_t>(connections.size())};
}

}  // namespace weft::gpu
