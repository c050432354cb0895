#pragma once

#include <functional>
#include <map>
#include <vector>

#include "gpu/kernels/launch.h"
#include "hip/runtime.h"
#include "plan/schedule.h"

namespace weft::gpu {

/// Keeps each schedule that has run in GPU memory. Room is reserved at start-up, before a model fills the GPU, and
/// grows only for schedules of thousands of ranks.
class ProgramStore {
 public:
  ProgramStore(const hip::Runtime& runtime, hip::Stream stream, std::function<Connection(plan::Rank)> connect);

  /// Uploads the schedule the first time. It must stay at its address.
  const Program& program_for(const plan::Schedule& schedule);
  /// Likewise the way to one peer, for transfers.
  const Connection* connection_to(plan::Rank peer);

 private:
  template <typename T>
  const T* upload(const std::vector<T>& items);
  void reserve(std::size_t bytes);

  const hip::Runtime& runtime_;
  hip::Stream stream_;
  std::function<Connection(plan::Rank)> connect_;
  std::vector<hip::Memory> chunks_;
  std::byte* next_ = nullptr;
  std::size_t room_ = 0;
  std::map<plan::Rank, const Connection*> connections_;
  std::map<const plan::Schedule*, Program> programs_;
};

}  // namespace weft::gpu
