#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "weft/communicator.h"

namespace weft {

/// The shape of a mixture-of-experts layer. All ranks give the same. docs/moe.md has the limits and the memory.
struct MoeOptions {
  std::size_t struct_bytes = sizeof(MoeOptions);
  int experts = 0;
  int top_k = 0;
  std::size_t hidden = 0;              ///< a token's elements: a multiple of 8
  std::size_t max_tokens = 0;          ///< of one rank in one call
  DataType type = DataType::bfloat16;  ///< or float16 or float32
  int slots = 0;                       ///< the experts that each rank has room for; 0 for as few as hold them all
  std::optional<bool> on_gpu{};        ///< where all buffers are; by default on the GPU, if every rank has one
};

/// How a dispatch arranges the rows that it delivers. Within a group they are in the order of the sending rank, the
/// token and the choice.
enum class MoeLayout : int {
  packed,    ///< A group for each slot, with a row for each choice. Each starts at the next multiple of `alignment`.
  batched,   ///< The same, but group g starts at row g * (`row_capacity` / slots).
  by_token,  ///< One group, with one row for each token that has chosen any of this rank's slots.
};

/// The arguments of `Moe::dispatch`. Buffers are dense, and none that is written may overlap another. All ranks give
/// the same `quantization`, scales of the same size, and `by_token` or not.
struct MoeDispatch {
  std::size_t struct_bytes = sizeof(MoeDispatch);

  std::size_t tokens = 0;
  const std::int32_t* token_count = nullptr;  ///< if not null, only so many are sent. It is read when the call runs.
  const void* input = nullptr;                ///< [tokens][hidden]
  const void* expert_ids = nullptr;           ///< [tokens][top_k]; -1 for none
  DataType id_type = DataType::int32;         ///< or int64
  const float* weights = nullptr;             ///< [tokens][top_k]; null stands for ones

  /// The form in which tokens travel and arrive. FP8 has a float scale for each 128 elements, and MX a byte for
  /// each 32.
  Quantization quantization = Quantization::none;
  /// Whether `input` has that form already. Its scales are then in `input_scales`, and are only carried.
  bool is_quantized = false;
  const void* input_scales = nullptr;
  std::optional<std::size_t> scale_bytes{};  ///< of each such token, if it has other scales than the above, or none

  MoeLayout layout = MoeLayout::packed;
  std::size_t alignment = 1;     ///< a power of two of rows
  std::size_t row_capacity = 0;  ///< of the next four buffers. Rows outside the groups are left as they are.
  void* rows = nullptr;          ///< [row_capacity][hidden]
  void* row_scales = nullptr;    ///< [row_capacity][a token's scales]
  float* row_weights = nullptr;  ///< [row_capacity], or [row_capacity][top_k] `by_token`; may be null
  std::int32_t* row_slots =
      nullptr;  ///< only `by_token`: [row_capacity][top_k], as rank * slots + slot or -1; may be null
  std::int32_t* counts = nullptr;   ///< the rows of each group
  std::int32_t* offsets = nullptr;  ///< the first row of each group; may be null

  /// Gets the way back: `Moe::handle_bytes()`, aligned to 16. It stays valid for any number of later calls.
  void* handle = nullptr;
  /// Sends each token to the slots that `handle` already has for it, as a backward pass does, and only reads the
  /// handle. `expert_ids` and `token_count` are not used. All ranks must agree about this.
  bool follows_handle = false;
};

/// The arguments of `Moe::combine`. Buffers are dense, and none that is written may overlap another.
struct MoeCombine {
  std::size_t struct_bytes = sizeof(MoeCombine);

  const void* handle = nullptr;  ///< on all ranks from the same dispatch
  std::size_t row_capacity = 0;
  const void* rows = nullptr;          ///< [row_capacity][hidden]: the experts' outputs, where their inputs were
  const float* row_weights = nullptr;  ///< [row_capacity]; null stands for ones

  std::size_t tokens = 0;  ///< that `output` has room for. Only those that were dispatched are written.
  void* output = nullptr;  ///< [tokens][hidden]; zeros for a token that chose no expert

  /// Also takes one number of each row back to the choice that made the row, such as the gradient of its weight. A
  /// choice without a row gets 0. All ranks must agree about this.
  bool returns_values = false;
  const float* row_values = nullptr;  ///< [row_capacity]
  float* values = nullptr;            ///< [tokens][top_k]
};

/// Takes tokens to the ranks of their experts, and the experts' outputs back. One serves all layers of its shape.
///
/// Its calls are collectives of the communicator, under the same rules, but run at once even in a group. On the GPU
/// they are enqueued on `stream`, a `hipStream_t`, and can be captured. An id out of range, or a token or a row beyond
/// a capacity, that shows only when the call runs fails the communicator on all ranks.
///
/// Each call also comes as two halves, with other work between them. A call's buffers belong to it until its second
/// half has ended, and no other call of this object may come between the halves.
class WEFT_API Moe {
 public:
  /// All ranks call this. Expert e starts in slot e % slots of rank e / slots. After the communicator has been
  /// destroyed, all members but the destructor throw.
  Moe(Communicator& communicator, const MoeOptions& options);
  Moe(Moe&& other) noexcept;
  Moe& operator=(Moe&& other) noexcept;
  /// No other rank needs to make a call. No graph with its calls may be replayed afterwards.
  ~Moe();

  [[nodiscard]] int slots() const;
  [[nodiscard]] bool is_on_gpu() const;
  [[nodiscard]] std::size_t handle_bytes() const;
  /// What this rank has allocated.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// The `row_capacity` that holds any routing. For `batched`, that is any in which no token names an expert twice.
  [[nodiscard]] std::size_t max_rows(MoeLayout layout = MoeLayout::packed, std::size_t alignment = 1) const;

  /// Says which expert is in each slot of each rank, or -1 for none. An expert's tokens take turns among its replicas.
  /// All ranks call this with the same table, and it waits for their earlier calls. Graphs use the new table too.
  void place(std::span<const int> experts_by_slot);

  void dispatch(const MoeDispatch& call, void* stream = nullptr);
  void dispatch_send(const MoeDispatch& call, void* stream = nullptr);
  void dispatch_receive(void* stream = nullptr);

  void combine(const MoeCombine& call, void* stream = nullptr);
  void combine_send(const MoeCombine& call, void* stream = nullptr);
  void combine_receive(void* stream = nullptr);

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
