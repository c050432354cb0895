#pragma once

// What the host and the kernels for expert dispatch and combine share. docs/moe.md describes the protocol.
//
// A *source* is a rank of the job as the owner of tokens. Within a host, each is *served* by one local rank: by itself,
// or by its gateway. A *choice* is one of a token's top-k entries.

#include "gpu/kernels/launch.h"
#include "plan/moe.h"
#include "weft/moe.h"

namespace weft::gpu {

inline constexpr std::uint32_t moe_block_threads = 512;
inline constexpr std::uint32_t moe_max_blocks = 128;
/// The most ranks of a job, and the most slots of a host. A block counts by either in its shared memory.
inline constexpr std::uint32_t moe_max_keys = 1024;
/// Up to so many on a rank, a call is shaped for latency.
inline constexpr std::uint32_t moe_few_tokens = 256;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not for device code in every toolchain

/// Where a slot is.
struct MoePlace {
  static constexpr std::uint16_t nowhere = UINT16_MAX;

  std::uint16_t slot = nowhere;  ///< among those of all ranks
  std::uint16_t host = nowhere;
  std::uint16_t local_rank = 0;
  std::uint16_t local_slot = 0;  ///< among that rank's
};

/// The slots that an id stands for.
struct alignas(16) MoeReplicas {
  MoePlace first;
  std::uint32_t at;  ///< where all of them are in `MoeTables::replicas`
  std::uint32_t count;
};

/// How this rank reaches the local rank that serves a source.
struct alignas(64) MoeServer {
  std::byte* in_boxes;  ///< a MoeBox for each turn and each source that either of the two serves
  std::byte* out_boxes;
  const std::uint32_t* gone;  ///< as in FifoPair
  std::int32_t rank;
  std::uint32_t local_rank;
  std::uint32_t guest;  ///< the source's number among those that it serves; 0 for itself
};

/// The word that each local rank sends to all in each call, for each source that it serves.
struct MoeHeader {
  std::uint64_t call : 8;
  std::uint64_t tokens : 16;
  std::uint64_t dispatch : 16;  ///< the call that wrote the handle, or 0 for a dispatch that follows none
  std::uint64_t signature : 24;
};

/// Where a choice comes among the source's choices with the same key: a host's slot, a local rank or a host.
struct MoeEntry {
  static constexpr std::uint32_t none = UINT32_MAX;
  static constexpr std::uint32_t key_shift = 22;
  static_assert(plan::moe_max_tokens * plan::moe_max_top_k < 1U << key_shift);

  static constexpr std::uint32_t key_of(std::uint32_t entry) { return entry >> key_shift; }
  static constexpr std::uint32_t position_of(std::uint32_t entry) { return entry & ((1U << key_shift) - 1); }
};

/// The offsets of what one local rank tells another about one source. The MoeHeader comes first.
struct MoeBox {
  std::uint32_t counts;   ///< of the source's rows in each of the receiver's groups
  std::uint32_t entries;  ///< a MoeEntry for each choice
  std::uint32_t flags;    ///< for each chunk, the number of the call that has sent it
  std::uint32_t bytes;
};

/// What comes before the rows that cross between two hosts. A dispatch sends it ahead of them, in a transfer of its
/// own.
struct MoeEnvelope {
  static constexpr std::uint64_t sent_bytes = 16;  ///< the last two words

  SizeOnGpu own_size;  ///< of that transfer
  std::uint64_t tokens;
  SizeOnGpu size;  ///< of the transfer of the rows
};

/// The start of a handle. The rest has arrays of 32-bit words at the offsets of MoeHandleLayout.
struct MoeHandle {
  std::uint64_t owner;        ///< MoeTables::owner
  std::uint32_t dispatch;     ///< the low bits of the call's number
  std::uint32_t most_tokens;  ///< of any source
};

struct MoeHandleLayout {
  std::uint64_t tokens;          ///< that each source has sent to this host
  std::uint64_t crossed_tokens;  ///< that this rank has sent to each host
  std::uint64_t crossings;       ///< a MoeEntry by host for each of this rank's choices
  std::uint64_t slots;           ///< of each choice of each source that this rank serves, or -1
  std::uint64_t rows;            ///< that this rank has for each choice of each source, or -1
  std::uint64_t numbers;         ///< that the tokens of each source on another host have there
  std::uint64_t bytes;
};

/// In GPU memory, so that a launch can be replayed. Each block has a word of its own, and so needs no atomics.
struct MoeCalls {
  std::uint64_t sent[moe_max_blocks];
  std::uint64_t received[moe_max_blocks];
  /// After a mistake, a later call's data may be wrong. After a failed wait, a peer may still be reading the buffer of
  /// the next turn. So after either, nothing more is sent.
  std::uint32_t has_failed;
  std::uint32_t is_open;  ///< a send half has run, and its receive half has not
};

/// What all launches of a Moe share.
struct MoeTables {
  MoeCalls* calls;
  const MoeReplicas* experts;
  const MoeReplicas* slots;  ///< for ids that are slots already
  const MoePlace* replicas;
  const MoeServer* servers;     ///< by source
  const MoeServer* neighbours;  ///< by local rank
  const std::uint32_t* served;  ///< the sources that this rank serves, itself first
  /// [local rank][route]: two turns of rows. Token t takes route t modulo their number.
  std::byte* const* in_rows;
  std::byte* const* out_rows;
  std::uint32_t* scratch;  ///< a word for each choice of each source that this rank serves
  std::byte* messages;     ///< the first row for each host, and then for each guest. A MoeEnvelope precedes it.
  std::uint64_t message_bytes;
  std::uint64_t turn_bytes;
  std::uint64_t owner;
  MoeHandleLayout handle;
  MoeBox box;

  std::uint32_t rank;
  std::uint32_t ranks;
  std::uint32_t host;
  std::uint32_t hosts;
  std::uint32_t local_rank;
  std::uint32_t local_ranks;
  std::uint32_t served_count;
  std::uint32_t expert_count;
  std::uint32_t slot_count;  ///< of each rank
  std::uint32_t top_k;
  std::uint32_t choice_shift;  ///< a token has room for 2 to this power of choices in the arrays above
  std::uint32_t choice_room;   ///< and a source for so many
  std::uint32_t max_tokens;
  std::uint32_t route_shift;
  std::uint32_t route_rows;  ///< of one source
  std::uint32_t row_bytes;   ///< of a token that is not quantised
  DataType type;
};

/// What both kernels are told. A call's blocks are numbered across its launches: senders come first, and never wait.
struct MoeLaunch {
  Context context;
  MoeTables tables;
  Timing* timing;  ///< for the launch's last block, or null
  const std::byte* handle;
  std::uint32_t signature;
  std::uint32_t first_block;
  std::uint32_t last_block;
  std::uint32_t is_one_half;  ///< the call's senders and receivers are launched apart
  std::uint32_t senders;
  std::uint32_t receivers;
  std::uint32_t tokens;
  std::uint32_t row_capacity;
  std::uint32_t stride;          ///< of the rows within a host
  std::uint32_t message_stride;  ///< and between hosts
  std::uint32_t least_chunk_shift;
  /// The launch works on the messages between hosts, and not within this one. It then waits for nothing.
  std::uint32_t crosses_hosts;

  /// A *chunk* is the tokens that one flag announces: 2 to this power. Both ends work it out from the source's count.
  [[nodiscard]] constexpr std::uint32_t chunk_shift(std::uint32_t count) const {
    return least_chunk_shift + (count >= 4 * moe_few_tokens ? 1 : 0);
  }
};

/// On its way, a token has its codes and then a *trailer* of words: its scales, its weights, and perhaps its slots and
/// its number.
struct MoeDispatchLaunch {
  MoeLaunch call;
  std::uint32_t indexers;  ///< the first so many senders count choices, and the others send tokens
  std::uint32_t code_bytes;
  std::uint32_t scale_bytes;
  std::uint32_t trailer_words;
  Quantization quantization;  ///< that the kernel is to apply
  std::uint32_t id_bytes;     ///< 0 if the call follows the handle
  MoeLayout layout;
  std::uint32_t groups;
  std::uint32_t alignment;

  const std::int32_t* token_count;
  const std::byte* input;
  const std::byte* input_scales;
  const std::byte* ids;
  const std::byte* weights;
  std::byte* rows;
  std::byte* row_scales;
  float* row_weights;
  std::int32_t* row_slots;
  std::int32_t* counts;
  std::int32_t* offsets;
  std::byte* new_handle;

  [[nodiscard]] constexpr std::uint32_t scale_words() const { return (scale_bytes + 3) / 4; }
};

/// A sum on its way is followed by a value for each choice, if those are returned.
struct MoeCombineLaunch {
  MoeLaunch call;
  std::uint32_t returns_values;

  const std::byte* rows;
  const float* row_weights;
  const float* row_values;
  std::byte* output;
  float* values;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
