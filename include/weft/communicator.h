#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "weft/error.h"
#include "weft/group.h"
#include "weft/rms_norm.h"
#include "weft/types.h"

namespace weft {

/// What ranks need to find each other: an address and a secret. One rank creates it and hands the bytes to the others
/// by any means. It serves one communicator.
struct UniqueId {
  std::array<char, 128> bytes;

  /// The creating process must live until all ranks have joined.
  WEFT_API static UniqueId create();
};

// Option structs grow at the end. `struct_bytes` tells a later library which members a program knows; leave it alone.

struct CommunicatorOptions {
  static constexpr int current_device = -1;  ///< this thread's HIP device, if there is one
  static constexpr int no_device = -2;       ///< host memory only; HIP is not loaded

  std::size_t struct_bytes = sizeof(CommunicatorOptions);
  int device = current_device;

  // Each of these overrides a variable of docs/settings.md.
  std::optional<bool> deterministic{};       ///< WEFT_DETERMINISTIC
  std::optional<Compression> compression{};  ///< WEFT_COMPRESS
  std::optional<double> timeout_s{};         ///< WEFT_TIMEOUT
  std::optional<int> max_blocks{};           ///< NCCL_MAX_CTAS
  std::optional<bool> copy_engines{};        ///< WEFT_COPY_ENGINES
};

struct CallOptions {
  std::size_t struct_bytes = sizeof(CallOptions);
  void* stream = nullptr;      ///< a `hipStream_t`; unused for calls that run on the CPU
  Request* request = nullptr;  ///< makes a call on the CPU return at once; calls still run in order
  /// For a sum: one element by which this rank's input is multiplied first. It is read now, unless it is
  /// `factor_on_gpu`; the kernel then reads it when it runs.
  const void* factor = nullptr;
  bool factor_on_gpu = false;
  std::optional<Compression> compression{};  ///< instead of the communicator's
};

/// The GPU memory that one rank of a communicator has allocated. Suspending it does not change the two counts.
struct MemoryUse {
  std::size_t suspendable_bytes = 0;
  std::size_t persistent_bytes = 0;
  bool is_suspended = false;
};

/// How a collective runs.
struct PlanSummary {
  std::string_view algorithm;  ///< as `plan_dump` names it. The text lasts as long as the process
  bool uses_ll = false;        ///< the LL protocol, and not Simple
  int channels = 0;
};

/// One rank of a group of processes or threads that run collectives together.
///
/// All ranks must make the same calls in the same order. A call on memory that the GPU can reach is enqueued on its
/// stream. A call on any other memory runs on the CPU, and is complete when it returns. Calls on the GPU keep their
/// order, as do those on the CPU, but neither kind waits for the other. Buffers need no alignment, and must either not
/// overlap or be in place as each call describes.
///
/// Everything throws Error. After a member has thrown one with the code `invalid_argument`, nothing has happened. After
/// a failure between ranks, every call that communicates throws that same error; in a group, `group_end` does. One
/// thread at a time may use a communicator, but any may call `abort`, `check`, `set_name` and `set_timeout`, and
/// register or deregister GPU memory.
class WEFT_API Communicator {
 public:
  /// Returns when all `size` ranks have joined.
  Communicator(const UniqueId& id, int rank, int size, const CommunicatorOptions& options = {});
  /// A request to `stop` makes it throw, on the other ranks too.
  Communicator(const UniqueId& id, int rank, int size, const CommunicatorOptions& options, const std::stop_token& stop);
  Communicator(Communicator&& other) noexcept;
  Communicator& operator=(Communicator&& other) noexcept;
  /// Waits for this rank's work on the GPU, and until other hosts have what it sent. It waits for those for up to 30
  /// minutes, and not at all after a failure.
  ///
  /// Freeing GPU memory waits for the whole GPU, and so does finding that no graph is being replayed. If the GPU is
  /// still busy after a quarter of a second, the destructor returns and those go on in the background. The
  /// process's exit waits up to 30 s for a replay.
  ~Communicator();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// The number of a rank's host. Hosts are numbered from 0, in the order of their first ranks.
  [[nodiscard]] int host_of(int other) const;
  /// The HIP device, or `CommunicatorOptions::no_device`.
  [[nodiscard]] int device() const;
  /// Whether the GPU's own FP8 types are the FNUZ ones, as on gfx942.
  [[nodiscard]] bool has_fnuz_float8() const;

  /// The plan for a call of the member named `collective`, such as "all_gather", with this `count`: on the GPU if the
  /// communicator can use one, as a sum if it reduces, and with rank 0 as its root. No other rank needs to make a call.
  [[nodiscard]] PlanSummary plan_summary(std::string_view collective, std::size_t count, DataType type);

  /// Every rank gets the combination of all ranks' `count` elements. In place: `output == input`.
  void all_reduce(const void* input, void* output, std::size_t count, DataType type, ReduceOp op,
                  const CallOptions& options = {});

  /// An AllReduce, whose result each rank then combines with its own `count` elements of `bias`, by the same operation.
  /// An average adds them. The bias must not overlap the output.
  void all_reduce_with_bias(const void* input, void* output, const void* bias, std::size_t count, DataType type,
                            ReduceOp op, const CallOptions& options = {});

  /// Sums `tokens` rows of `hidden` elements of fp16 or bf16 over all ranks, adds a residual, and gives every rank the
  /// RMSNorm of each row. All ranks give the same shape and type; the rest of `norm` is each rank's own. It is never
  /// compressed, and takes no factor. In place: `output == input`.
  void all_reduce_rms_norm(const void* input, void* output, std::size_t tokens, std::size_t hidden, DataType type,
                           const RmsNorm& norm, const CallOptions& options = {});

  /// Block j of rank i's input becomes block i of rank j's output. A block is `count` elements. In place: `output ==
  /// input`.
  void all_to_all(const void* input, void* output, std::size_t count, DataType type, const CallOptions& options = {});

  /// Rank i's `count` elements become block i of every output. In place: `input` is this rank's block of `output`.
  void all_gather(const void* input, void* output, std::size_t count, DataType type, const CallOptions& options = {});

  /// Rank i gets the combination of all ranks' blocks i, of `count` elements. In place: `output` is this rank's block
  /// of `input`.
  void reduce_scatter(const void* input, void* output, std::size_t count, DataType type, ReduceOp op,
                      const CallOptions& options = {});

  /// Every rank gets the root's input, which the others may leave null. In place: `output == input`.
  void broadcast(const void* input, void* output, std::size_t count, DataType type, int root,
                 const CallOptions& options = {});

  /// The root gets the combination of all inputs; the others may leave `output` null. In place: `output == input`.
  void reduce(const void* input, void* output, std::size_t count, DataType type, ReduceOp op, int root,
              const CallOptions& options = {});

  /// Rank i's `count` elements become block i of the root's output. In place: the root's `input` is its block of
  /// `output`.
  void gather(const void* input, void* output, std::size_t count, DataType type, int root,
              const CallOptions& options = {});

  /// Rank i gets block i of the root's input. In place: the root's `output` is its block of `input`.
  void scatter(const void* input, void* output, std::size_t count, DataType type, int root,
               const CallOptions& options = {});

  /// A rank's sends to a peer meet that peer's receives in order, and must have the same size. A send may wait for its
  /// receive, so those that depend on each other belong in one group. An empty one does nothing.
  void send(const void* input, std::size_t count, DataType type, int peer, const CallOptions& options = {});
  void receive(void* output, std::size_t count, DataType type, int peer, const CallOptions& options = {});

  static constexpr int any_rank = -1;

  /// As `send` and `receive`, but on the CPU only, and between different ranks. A receive takes the oldest message with
  /// its tag from `peer`, which may be `any_rank`, and puts that message's rank in `sender` unless that is null. An
  /// empty message counts too. Messages that a receive has to pass over are kept in memory until they are asked for.
  /// What one rank sends to another must be all tagged, or all without tags.
  void send_tagged(const void* input, std::size_t count, DataType type, int peer, int tag,
                   const CallOptions& options = {});
  void receive_tagged(void* output, std::size_t count, DataType type, int peer, int tag, int* sender = nullptr,
                      const CallOptions& options = {});

  /// A send and a receive with each rank, as one group. Counts and offsets are in elements, and are read now.
  void all_to_all_v(const void* input, const std::size_t* input_counts, const std::size_t* input_offsets, void* output,
                    const std::size_t* output_counts, const std::size_t* output_offsets, DataType type,
                    const CallOptions& options = {});

  /// Ends when all ranks have called it. It runs on the CPU, and does not wait for streams.
  void barrier(const CallOptions& options = {});

  /// Ranks that give the same colour get a communicator of their own, on the same devices, in the order of their keys
  /// and then of their ranks. A negative colour gets none. All ranks must call this, and it runs at once even in a
  /// group. It has the same options unless others are given.
  [[nodiscard]] std::optional<Communicator> split(int colour, int key,
                                                  const std::optional<CommunicatorOptions>& options = {});

  /// A communicator of the other ranks, in the same order. Those call this, with the same list, and the excluded ones
  /// do not. It works after a failure or an abort too. If another rank is lost meanwhile, it fails on all with the same
  /// `lost_ranks`, and all may try again.
  [[nodiscard]] Communicator shrink(std::span<const int> excluded,
                                    const std::optional<CommunicatorOptions>& options = {});

  /// What a shrink does with the calls that are under way. It aborts them when it ends, or after 5 s if that is sooner,
  /// so that no survivor's call fails before its own shrink has begun.
  enum class Calls : std::uint8_t { go_on, abort };

  /// A split and a shrink whose new communicator's start-up a request to `stop` ends. A split first waits until all
  /// ranks have called it, and only `abort` ends that. Here any `int` is a colour.
  [[nodiscard]] std::optional<Communicator> split(std::optional<int> colour, int key,
                                                  const std::optional<CommunicatorOptions>& options,
                                                  const std::stop_token& stop);
  [[nodiscard]] Communicator shrink(std::span<const int> excluded, const std::optional<CommunicatorOptions>& options,
                                    const std::stop_token& stop, Calls calls);

  /// A communicator of the ranks that are not lost, in the same order. All that still run call this. It outlasts
  /// further losses. If some ranks are only silent, and not known to be dead, it fails unless the rest are a majority.
  /// So after a partition at most one side goes on. Once it has succeeded, this communicator cannot be shrunk again.
  [[nodiscard]] Communicator shrink_to_survivors(const std::optional<CommunicatorOptions>& options = {},
                                                 const std::stop_token& stop = {}, Calls calls = Calls::go_on);
  /// The ranks that this communicator's last shrink has found lost, in ascending order. Ask once it has ended.
  [[nodiscard]] std::vector<int> lost_ranks() const;

  /// Waits for this rank's calls, and frees most of its GPU memory. Until `resume`, calls on the GPU are refused, and
  /// no graph with such calls may be replayed. Afterwards those graphs are valid again. All ranks must call both, and
  /// they run at once even in a group. If `resume` fails for lack of memory, all ranks stay suspended and may try
  /// again.
  void suspend();
  void resume();
  [[nodiscard]] MemoryUse memory_use() const;

  /// Waits for all of this rank's calls, on the GPU too, and throws if the communicator has failed. While a graph with
  /// some of its calls exists, this waits for the whole GPU.
  void finish();

  /// Promises that a buffer stays allocated until it is deregistered, with the same arguments, or the communicator is
  /// destroyed. In a job without a network, the GPUs may then work on it directly. RDMA sends straight from registered
  /// host memory, and this throws if a NIC refuses it. No other rank needs to make a call, and a right result never
  /// depends on it. Calls that use the buffer must have ended before it is deregistered.
  void register_buffer(const void* data, std::size_t bytes);
  void deregister_buffer(const void* data, std::size_t bytes);

  /// Throws the communicator's failure, if it has one. This is how work on a stream reports.
  ///
  /// It also throws if another rank's process has ended without closing the communicator, until `finish` finds that no
  /// call has needed that rank. It may have made all its calls and left by `_exit`.
  void check() const;

  /// Replaces this rank's `timeout_s`, for calls that are under way too. 0 means none. Splits and shrinks do not
  /// inherit it.
  void set_timeout(double seconds);

  /// Gives the communicator a name for `weft_status`. One rank's call is enough. Splits and shrinks do not inherit it.
  void set_name(std::string_view name);

  /// Ends this rank's kernels, and any call in which another thread is blocked. Returns when that call has. A kernel
  /// that is queued behind other work is awaited for only a quarter of a second; it ends when its turn comes.
  void abort();

 private:
  friend struct CommunicatorAccess;
  class Impl;
  Communicator();

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
