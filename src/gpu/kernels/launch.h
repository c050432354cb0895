#pragma once

// What the host and the kernels share.

#include <array>
#include <cstddef>
#include <cstdint>

#include "numeric/mx.h"
#include "plan/norm.h"
#include "plan/step.h"
#include "weft/types.h"

namespace weft::gpu {

inline constexpr std::uint32_t max_peers = plan::max_gpu_peers;
/// The slots of a FIFO for LL, for transfers or for the network. `plan::BufferLayout` has those of the others.
inline constexpr std::uint32_t short_fifo_slots = 2;
inline constexpr std::uint32_t max_slots = 4;
/// Every count and flag starts with this value, so that each job wraps round within its first few messages.
inline constexpr std::uint32_t first_message = UINT32_MAX - max_slots + 1;
/// The first credit of a FIFO to another host, with which it has no free slot.
inline constexpr std::uint32_t no_credit = first_message - short_fifo_slots;
/// A launch sends to at most so many peers on other hosts, and receives from as many.
inline constexpr std::uint32_t max_remote_peers_at_once = 16;
inline constexpr std::uint32_t transfer_bells = 2 * max_remote_peers_at_once;

inline constexpr const char* group_kernel_name = "weft_run_group";
inline constexpr const char* direct_kernel_name = "weft_run_direct";
inline constexpr const char* ll_kernel_name = "weft_run_ll";
inline constexpr const char* compressed_kernel_name = "weft_run_compressed";
inline constexpr const char* direct_compressed_kernel_name = "weft_run_direct_compressed";
/// In the order of `SmallLaunch::Pattern`.
inline constexpr std::array small_kernel_names{"weft_run_small_one_shot", "weft_run_small_two_shot",
                                               "weft_run_small_reduce_scatter", "weft_run_small_all_gather",
                                               "weft_run_small_all_to_all"};
/// For one shot, and for two.
inline constexpr std::array small_norm_kernel_names{"weft_run_small_norm_one_shot", "weft_run_small_norm_two_shot"};
inline constexpr const char* norm_kernel_name = "weft_run_norm";
inline constexpr const char* bias_kernel_name = "weft_run_bias";
/// In the order of `MoeKernel`.
inline constexpr std::array moe_kernel_names{"weft_moe_dispatch", "weft_moe_combine"};
enum class MoeKernel : std::uint8_t { dispatch, combine };
/// Does nothing, for benchmarks to compare a small call with.
inline constexpr const char* empty_kernel_name = "weft_do_nothing";

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are not for device code in every toolchain

/// One channel's flags, which one rank writes and another polls.
struct alignas(128) Mailbox {
  std::uint64_t flags[max_slots];  ///< signature << 32 | the number of the message in that slot, plus 1
  std::uint32_t released;          ///< how many of the reader's messages the writer has finished with
  std::uint32_t bytes[max_slots];  ///< the length of each message, for the network proxy
  /// Where the slots are that the proxy has lent to a transfer, from `FifoPair::in` and `FifoPair::out`. Those to send
  /// from may be on another GPU, at any address, so their offset wraps round.
  std::uint32_t in_offset;
  std::uint64_t out_offset;
  /// If the writer offers its buffers for a call: the flag of its next message, and then its input and its output as
  /// the reader addresses them, each under a tag. Otherwise 0.
  alignas(64) std::uint64_t offer[3];
};

/// How one channel reaches one peer.
struct FifoPair {
  Mailbox* inbox;
  Mailbox* outbox;
  std::byte* in;  ///< the first slot
  std::byte* out;
  const std::uint32_t* gone;  ///< the host sets this when the peer has left
  std::int32_t rank;
  std::uint32_t slot_bytes;
  bool is_proxied;  ///< the peer is on another host
};

/// They live on the GPU, so that a launch does not depend on those before it, and can be replayed.
struct Counters {
  std::uint32_t posted = first_message;
  std::uint32_t released = first_message;
  std::uint64_t bytes_sent = 0;
  std::uint32_t credit = first_message;  ///< the inbox's `released` when it was last read
};

/// In pinned host memory: how a channel tells the proxy that it starts a collective. The proxy clears it.
struct alignas(64) CollectiveBell {
  std::uint64_t program_and_rounds;  ///< the program's id << 32 | the channel's rounds
};

/// Likewise for a transfer. No word of a ring is 0.
struct alignas(32) TransferBell {
  // The low bits of `what`.
  static constexpr std::uint32_t sends = 1;
  static constexpr std::uint32_t receives = 2;
  static constexpr std::uint32_t in_place = 4;
  static constexpr std::uint32_t peer_shift = 3;
  static constexpr std::int32_t peer_in(std::uint64_t what) {
    return static_cast<std::int32_t>(static_cast<std::uint32_t>(what) >> peer_shift);
  }

  std::uint64_t what;  ///< the signature << 32 | the peer's rank << `peer_shift` | those bits
  std::uint64_t data;
  std::uint64_t bytes;
};

/// A peer on this host has one for each channel: those for collectives, for transfers, and for LL. Any other peer has
/// one for each channel for transfers, and one for each channel for collectives and each place that its slots have had.
struct alignas(128) Link {
  FifoPair fifos;
  Counters counters;
  TransferBell* bells;  ///< the channel's, if it is for transfers to another host
};

enum class Fault : std::uint32_t { none, mismatch, departure, other_handle };

struct SmallState;

/// In pinned host memory: how the host stops kernels, and how they report.
struct HostStatus {
  std::uint32_t stop;
  std::uint32_t now;        ///< the host's clock, in tenths of a second from 1
  std::uint64_t fault;      ///< the peer's rank << 32 | a Fault
  std::uint64_t stall;      ///< the peer's rank << 32 | the tenths for which a thread has been waiting for it
  const SmallState* small;  ///< or null
  std::uint64_t moe_fault;  ///< a plan::MoeFault, or 0
};

/// How blocks share out a launch's channels. All 0 between launches.
struct Tickets {
  std::uint32_t taken;
  std::uint32_t finished;
};

/// In pinned host memory: what a call's first channel took, in ticks of the GPU's clock. `end` is written last.
struct Timing {
  /// A bit of `waited`: the call has worked on the ranks' own buffers.
  static constexpr std::uint64_t used_zero_copy = std::uint64_t{1} << 63;

  std::uint64_t start;
  std::uint64_t waited;
  std::uint64_t end;
};

/// What one wave does of a step: tile `index`, and every `count`th after it.
struct alignas(32) StepShare {
  plan::Step step;
  std::uint32_t index;
  std::uint32_t count;
};

/// What a program with peers on other hosts rings.
struct ProgramBell {
  CollectiveBell* by_channel;  ///< null if it has none
  std::uint32_t program;
};

/// A plan::Schedule in GPU memory. The parts of a plan follow each other.
struct Program {
  const StepShare* shares;
  const std::uint32_t* shares_before;  ///< [stage], with one entry past the last
  const plan::Operand* operands;
  const std::uint32_t* sent;
  const std::uint32_t* received;
  Link* const* links;        ///< each peer's first
  Link* const* ll_links;     ///< and its first for LL, which for a peer on another host is the same
  const Program* zero_copy;  ///< what to run instead if all ranks offer their buffers
  std::uint32_t peers;
  std::uint32_t share_count;
  std::uint32_t operand_count;
  ProgramBell bell;
};

/// How a collective treats its data.
struct alignas(4) Mode {
  DataType type : 8;
  ReduceOp op : 8;
  Compression compression : 8;
  plan::Protocol protocol;
};

/// One collective.
struct Work {
  plan::Pipeline pipeline;
  const Program* program;
  const std::byte* input;
  std::byte* output;
  const std::uint64_t* shared_input;  ///< plan::Displacements, if this rank offers its buffers
  const std::uint64_t* shared_output;
  Timing* timing;  ///< or null
  plan::Factor factor;
  std::uint32_t signature;
  Mode mode;
};

/// Whether a reduction is of the kind that models are made of, for which the kernels have straight-line code.
[[gnu::always_inline]] constexpr bool is_plain_sum(DataType type, ReduceOp op, const plan::Factor& factor,
                                                   std::uint32_t ranks) {
  return numeric::is_compressible(type) && !factor.applies &&
         (op == ReduceOp::sum || (op == ReduceOp::average && (ranks & (ranks - 1)) == 0));
}

inline constexpr std::uint8_t no_transfer = 0xff;
/// The chunk of a copy within a rank.
inline constexpr std::uint32_t copy_chunk_bytes = 256 << 10;

/// The word before the data of a transfer that is sized on the GPU.
struct SizeOnGpu {
  std::uint64_t bytes : 48;
  std::uint64_t dispatch : 16;  ///< the call that wrote the Moe's handle. It is mixed into the signature
};

struct Transfer {
  enum class Kind : std::uint8_t { send, receive, copy };

  void* other;  ///< the peer's first Link for transfers, or what a copy reads
  std::byte* data;
  std::uint64_t bytes;
  std::uint32_t signature;
  Kind kind;
  std::uint8_t after;        ///< the one before it in the same queue, or `no_transfer`
  std::uint8_t bell;         ///< which it shares with that queue, if the peer is on another host
  bool is_in_place : 1;      ///< the NIC moves the data, and the kernel only waits for that
  bool is_sized_on_gpu : 1;  ///< as in plan::PeerTransfer
};

/// Which fences surround the Simple protocol's flags. A message is always acquired.
enum class Fences : std::uint8_t {
  uncached,  ///< a message is only waited for, since no store to a FIFO stays in the L2
  messages,  ///< a message is also written back, and a free slot is acquired
  all,       ///< a free slot is released too
};

/// What all of a communicator's launches share.
struct Context {
  Tickets* tickets;
  HostStatus* status;
  std::uint32_t ranks;
  std::uint32_t first_transfer_channel;
  std::uint32_t first_ll_channel;
  std::uint16_t slots;  ///< of a FIFO for collectives: 2 or 4
  Fences fences;
  bool has_proxy;  ///< which must be told each message's length before its flag
};

/// The argument of a kernel that runs one collective, with a block for each channel.
struct SoloLaunch {
  Context context;
  Work work;
};

using plan::max_direct_ranks;

/// The argument of the kernel that runs a direct schedule without reading it.
struct DirectLaunch {
  enum class Pattern : std::uint8_t { all_reduce, reduce_scatter, all_gather, all_to_all };

  Context context;
  Work work;
  Link* links[max_direct_ranks - 1];  ///< each peer's first; the last fills the rest
  std::uint32_t rank;
  Pattern pattern;
};

/// What the kernels for small calls keep in GPU memory. They load it together with their input, so it costs no trip.
struct SmallState {
  static constexpr std::uint32_t columns =
      plan::max_gpu_channels * plan::small_grain_bytes / plan::small_word_bytes / plan::small_column_words;
  static constexpr std::uint64_t failed = std::uint64_t{1} << 63;

  /// Where a message lies in a column's two slots.
  static constexpr std::uint32_t slot_of(std::uint64_t message) { return message % 2 * 8 * plan::small_column_words; }
  /// The low bit of its flag. That of an unused slot is 0, so messages 0 and 1 have a 1.
  static constexpr std::uint32_t lap_of(std::uint64_t message) { return ~message >> 1 & 1; }
  static_assert(first_message % 2 == 0);

  /// By rank.
  struct Slots {
    std::byte* in[max_direct_ranks];
    std::byte* out[max_direct_ranks];
  } slots;
  /// How many each column has exchanged, with the bit `failed`. On NVIDIA a column is two warps, and each has a count.
  std::uint64_t messages[columns][2];
};

/// The argument of a kernel that runs a small direct call in one round.
struct SmallLaunch {
  enum class Pattern : std::uint8_t { one_shot, two_shot, reduce_scatter, all_gather, all_to_all };

  Context context;
  Work work;
  SmallState* state;
  const std::uint32_t* gone;  ///< as in `FifoPair`, for each rank
  float scale;                ///< of a sum: a power of two
};

/// In GPU memory: where the waves that share a token leave their partial results. Each entry starts as `unused`.
struct NormTable {
  static constexpr std::uint32_t tokens = 128;
  static constexpr std::uint32_t token_columns = 64;
  using Entries = std::uint64_t[2 * token_columns];  ///< on NVIDIA a column is two warps
  static constexpr std::uint64_t unused = std::uint64_t{first_message} << 32;

  Entries squares[tokens];
  Entries largest[tokens];
};

/// The argument of a kernel that runs a small AllReduce and its RMSNorm.
struct SmallNormLaunch {
  SmallLaunch small;
  plan::Norm norm;
  NormTable* table;
  std::uint32_t columns;
  std::uint32_t token_columns;
  std::uint32_t reciprocal;  ///< of `token_columns`, since the GPU has no integer division
  std::int32_t rank;

  static constexpr std::uint32_t reciprocal_of(std::uint32_t token_columns) { return (1U << 20) / token_columns + 1; }
  [[nodiscard]] constexpr std::uint32_t token_of(std::uint32_t column) const { return column * reciprocal >> 20; }
  static_assert(SmallState::columns * NormTable::token_columns < 1U << 20, "or the quotient would not be exact");
};

inline constexpr std::uint32_t epilogue_block_threads = 1024;

/// The argument of the kernel that normalises an AllReduce's output, with a block for each token.
struct NormLaunch {
  std::byte* rows;
  std::uint64_t first_token;
  plan::Norm norm;
  DataType type;
};

/// The argument of the kernel that combines an AllReduce's output with a bias.
struct BiasLaunch {
  static constexpr std::uint32_t thread_bytes = 8;  ///< at a time

  std::byte* output;
  const std::byte* bias;
  std::uint64_t bytes;
  std::uint32_t blocks;
  DataType type;
  ReduceOp op;
};

inline constexpr std::uint32_t transfers_per_item = sizeof(Work) / sizeof(Transfer);
inline constexpr std::uint32_t max_items = 31;
inline constexpr std::uint32_t max_transfers = max_items * transfers_per_item;

/// The argument of the kernel that runs collectives one after the other, and then transfers all at once.
struct GroupLaunch {
  Context context;
  Timing* transfer_timing;
  std::uint32_t blocks;
  std::uint32_t works;
  std::uint32_t transfers;
  std::uint32_t transfer_channels;  ///< those that have a chunk
  std::uint32_t tickets;            ///< the channels of all works and of the transfers
  union Item {
    Work work;
    Transfer transfers[transfers_per_item];
  } items[max_items];

  [[nodiscard]] constexpr const Transfer& transfer(std::uint32_t index) const {
    return items[works + index / transfers_per_item].transfers[index % transfers_per_item];
  }
};
static_assert(sizeof(GroupLaunch) <= 4096, "a kernel's arguments hold 4 KiB");

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace weft::gpu
