#pragma once

// What the host and the kernels share.

#include <cstddef>
#include <cstdint>

#include "plan/step.h"
#include "weft/types.h"

#ifdef __HIP__
#define WEFT_ANYWHERE __attribute__((host, device))
#else
#define WEFT_ANYWHERE
#endif

namespace weft::gpu {

inline constexpr std::uint32_t wave_threads = 64;
inline constexpr std::uint32_t block_threads = 512;
/// A lane keeps the state of each peer in its block's shared memory.
inline constexpr std::uint32_t max_peers = 512;
inline constexpr std::uint32_t window_slots = 2;
/// The transfers of one launch, which fit a kernel's 4 KiB of arguments.
inline constexpr std::uint32_t max_transfers = 120;
inline constexpr std::uint8_t no_transfer = 0xff;
inline constexpr const char* schedule_kernel_name = "weft_run_schedule";
inline constexpr const char* transfer_kernel_name = "weft_run_transfers";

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

  [[nodiscard]] WEFT_ANYWHERE std::uint64_t slot(std::uint32_t lane, std::uint32_t message,
                                                 std::uint32_t slot_bytes) const {
    return reinterpret_cast<std::uint64_t>(slots) +
           std::uint64_t{lane * window_slots + message % window_slots} * slot_bytes;
  }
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

/// The schedule kernel's argument. It is launched with one block for each lane of the pipeline.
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
  plan::Factor factor;
};

struct Transfer {
  const Connection* connection;
  std::byte* data;
  std::uint64_t bytes;
  std::uint32_t signature;
  bool sends;
  std::uint8_t after;  ///< the one before it in the same queue, or `no_transfer`
};

/// The transfer kernel's argument.
struct TransferLaunch {
  std::uint32_t* next_lane;
  Status* status;
  std::uint32_t first_lane;  ///< in the windows; those before it are for collectives
  std::uint32_t lanes;
  std::uint32_t blocks;  ///< the lanes that have work
  std::uint32_t count;
  Transfer transfers[max_transfers];  // NOLINT(modernize-avoid-c-arrays)
};
static_assert(sizeof(TransferLaunch) <= 4096);

}  // namespace weft::gpu
