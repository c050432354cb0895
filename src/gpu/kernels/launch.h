#pragma once

// What the host and the kernels share.

#include <cstddef>
#include <cstdint>

#include "plan/step.h"
#include "weft/types.h"

namespace weft::gpu {

inline constexpr std::uint32_t wave_threads = 64;
inline constexpr std::uint32_t block_threads = 512;
/// A lane keeps the state of each peer in its block's shared memory.
inline constexpr std::uint32_t max_peers = 512;
inline constexpr std::uint32_t window_slots = 2;
inline constexpr const char* kernel_name = "weft_run_schedule";

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not for device code in every toolchain

/// One lane's flags, which the peer writes and the owner polls.
struct alignas(128) Mailbox {
  std::uint64_t flags[window_slots];  ///< signature << 32 | the number, from 1, of the message in that slot
  std::uint32_t released;             ///< how many of the owner's messages the peer has finished with
  std::uint32_t bytes[window_slots];  ///< the length of each message, for the network proxy
};

/// One lane's counts for one peer. They live on the GPU, so that a launch does not depend on those before it.
struct Counters {
  std::uint32_t posted;
  std::uint32_t released;
  std::uint64_t bytes_sent;
};

/// One direction between two ranks: a mailbox and `window_slots` slots for each lane.
struct Window {
  Mailbox* mailboxes;
  std::byte* slots;
};

/// How a kernel reaches one peer.
struct Connection {
  Window in;                  ///< which the peer writes
  Window out;                 ///< which this rank writes
  Counters* counters;         ///< for each lane
  const std::uint32_t* gone;  ///< the host sets this when the peer has left
  std::int32_t rank;
  std::uint32_t slot_bytes;
};

enum class Fault : std::uint32_t { none, mismatch, departure };

/// In pinned host memory: how the host stops kernels, and how they report.
struct Status {
  std::uint32_t stop;
  std::uint64_t fault;  ///< the peer's rank << 32 | a Fault
};

// NOLINTEND(modernize-avoid-c-arrays)

/// A plan::Schedule in GPU memory.
struct Program {
  const plan::Step* steps;
  const plan::Operand* operands;
  const std::uint32_t* steps_before;
  const std::uint32_t* sent;
  const std::uint32_t* received;
  const Connection* connections;
  std::uint32_t peers;
};

/// The kernel's argument. It is launched with one block for each lane of the pipeline.
struct Launch {
  plan::Pipeline pipeline;
  Program program;
  const std::byte* input;
  std::byte* output;
  std::uint32_t* next_lane;  ///< 0 between launches
  Status* status;

  std::uint32_t signature;
  std::uint32_t ranks;
  DataType type;
  ReduceOp op;
};

}  // namespace weft::gpu
