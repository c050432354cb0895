#include "moe/calls.h"

#include <bit>

#include "diag/fail.h"
#include "numeric/moe.h"
#include "plan/moe.h"

namespace weft::moe {
namespace {

constexpr std::size_t max_alignment = 1 << 16;

/// The checks of one call.
class Inspection {
 public:
  enum class Need : std::uint8_t { optional, required };

  Inspection(std::string_view function, const CallChecker& checker) : function_{function}, checker_{checker} {}

  template <typename... Args>
  void require(bool holds, fmt::format_string<const Args&...> why, const Args&... args) const {
    if (holds) [[likely]]
      return;
    fail(ErrorCode::invalid_argument, "{} on rank {}: {}", function_, checker_.shape.rank, text(why, args...));
  }

  template <typename Arguments>
  void require_initialised(const Arguments& given) const {
    require(given.struct_bytes >= sizeof given, "the call has a size of {}, and is not initialised.",
            given.struct_bytes);
  }

  void require_capacities(std::size_t tokens, std::size_t rows) const {
    const std::size_t most = checker_.shape.max_tokens;
    require(tokens <= most, "token {} is beyond the capacity: there are {} tokens, and max_tokens is {}.", most, tokens,
            most);
    require(rows <= INT32_MAX, "the row capacity can be at most {}, not {}.", INT32_MAX, rows);
  }

  /// A pointer that is not const is written. One of no bytes becomes null.
  template <typename T>
  void buffer(std::string_view name, T*& pointer, std::size_t bytes, std::size_t alignment,
              Need need = Need::required) {
    if (bytes == 0) pointer = nullptr;
    require(pointer != nullptr || bytes == 0 || need == Need::optional, "`{}` is null.", name);
    if (pointer == nullptr) return;
    const Buffer added{name, reinterpret_cast<std::uintptr_t>(pointer), bytes, !std::is_const_v<T>};
    require(added.first % alignment == 0, "`{}` is not aligned to {} bytes.", name, alignment);
    for (const Buffer& other : std::span{buffers_}.first(count_)) {
      const bool overlap = added.first < other.first + other.bytes && other.first < added.first + added.bytes;
      require(!overlap || (!added.is_written && !other.is_written), "`{}` overlaps `{}`.", name, other.name);
    }
    buffers_.at(count_++) = added;
    move_to_gpu(name, pointer);
  }

 private:
  struct Buffer {
    std::string_view name;
    std::uintptr_t first;
    std::size_t bytes;
    bool is_written;
  };

  template <typename T>
  void move_to_gpu(std::string_view name, T*& pointer) const {
    const hip::Device* device = checker_.device;
    if (device == nullptr) return;
    std::byte* reached = device->address_of(pointer);
    if (checker_.shape.on_gpu) {
      require(reached != nullptr, "the GPU cannot reach `{}`. For host memory, make a Moe that is not on the GPU.",
              name);
      pointer = reinterpret_cast<T*>(reached);
    } else {
      require(reached == nullptr || device->reaches_all_memory, "`{}` is for the GPU, but this Moe is on the CPU.",
              name);
    }
  }

  std::string_view function_;
  const CallChecker& checker_;
  std::array<Buffer, 12> buffers_{};
  std::size_t count_ = 0;
};

void find_token_bytes(const Inspection& check, const Shape& shape, DispatchCall& call) {
  const Quantization format = call.quantization;
  check.require(format >= Quantization::none && format <= Quantization::mxfp8, "unknown quantization {}.",
                static_cast<int>(format));
  check.require(!call.is_quantized || format != Quantization::none, "the input is quantized, but no format is given.");
  check.require(call.is_quantized || (!call.scale_bytes && call.input_scales == nullptr),
                "there are scales, but the input is not marked as quantized.");
  call.token_code_bytes = shape.row_bytes();
  if (format == Quantization::none) return;

  const bool is_mx = numeric::is_mx(format);
  const std::uint32_t block = is_mx ? numeric::mx_block : call.scale_bytes ? 16 : numeric::float8_block;
  check.require(shape.hidden % block == 0, "this format needs a hidden size that is a multiple of {}, not {}.", block,
                shape.hidden);
  check.require(call.is_quantized || shape.type != DataType::float32, "float32 cannot be quantized on the way.");
  const std::size_t scale_bytes = call.scale_bytes.value_or(std::size_t{shape.hidden} / block * (is_mx ? 1 : 4));
  check.require(scale_bytes <= shape.hidden / 2, "a token's scales can have at most {} bytes, not {}.",
                shape.hidden / 2, scale_bytes);
  call.token_code_bytes = format == Quantization::mxfp4 ? shape.hidden / 2 : shape.hidden;
  call.token_scale_bytes = static_cast<std::uint32_t>(scale_bytes);
}

health::CallRecord record_of(health::CallRecord::Kind kind, const CallChecker& checker, std::uint32_t token_bytes,
                             plan::MoeForm form) {
  return {.count = token_bytes,
          .other = checker.number,
          .kind = kind,
          .type = static_cast<std::uint8_t>(DataType::uint8),
          .op = std::bit_cast<std::uint8_t>(form),
          .on_gpu = checker.shape.on_gpu};
}

}  // namespace

DispatchCall CallChecker::check(const MoeDispatch& given) const {
  using Need = Inspection::Need;
  Inspection check{"dispatch", *this};
  check.require_initialised(given);
  DispatchCall call{{given}};
  check.require_capacities(call.tokens, call.row_capacity);
  find_token_bytes(check, shape, call);
  check.require(call.id_type == DataType::int32 || call.id_type == DataType::int64, "the ids must be int32 or int64.");
  check.require(call.layout >= MoeLayout::packed && call.layout <= MoeLayout::by_token, "unknown layout {}.",
                static_cast<int>(call.layout));
  check.require(std::has_single_bit(call.alignment) && call.alignment <= max_alignment,
                "the alignment must be a power of two up to {}, not {}.", max_alignment, call.alignment);
  const bool is_by_token = call.layout == MoeLayout::by_token;
  check.require(is_by_token || call.row_slots == nullptr, "only the layout by_token has `row_slots`.");

  const std::size_t choices = call.tokens * shape.top_k;
  const std::size_t groups = is_by_token ? 1 : shape.slots;
  const std::size_t rows = call.row_capacity;
  const std::size_t id_bytes = size_of(call.id_type);
  check.buffer("token_count", call.token_count, call.follows_handle ? 0 : 4, 4, Need::optional);
  check.buffer("input", call.input, call.tokens * (call.quantizes() ? shape.row_bytes() : call.token_code_bytes), 1);
  check.buffer("expert_ids", call.expert_ids, call.follows_handle ? 0 : choices * id_bytes, id_bytes);
  check.buffer("weights", call.weights, choices * 4, 4, Need::optional);
  check.buffer("input_scales", call.input_scales, call.is_quantized ? call.tokens * call.token_scale_bytes : 0, 1);
  check.buffer("rows", call.rows, rows * call.token_code_bytes, 1);
  check.buffer("row_scales", call.row_scales, rows * call.token_scale_bytes, 1);
  check.buffer("row_weights", call.row_weights, rows * (is_by_token ? shape.top_k : 1) * 4, 4, Need::optional);
  check.buffer("row_slots", call.row_slots, rows * shape.top_k * 4, 4, Need::optional);
  check.buffer("counts", call.counts, groups * 4, 4);
  check.buffer("offsets", call.offsets, groups * 4, 4, Need::optional);
  check.buffer("handle", call.handle, handle_bytes, 16);
  call.record = record_of(health::CallRecord::Kind::moe_dispatch, *this, call.token_code_bytes + call.token_scale_bytes,
                          {.quantization = static_cast<std::uint8_t>(call.quantization),
                           .is_by_token = is_by_token,
                           .follows_handle = call.follows_handle});
  return call;
}

CombineCall CallChecker::check(const MoeCombine& given) const {
  Inspection check{"combine", *this};
  check.require_initialised(given);
  CombineCall call{{given}};
  check.require_capacities(call.tokens, call.row_capacity);
  check.require(call.returns_values || (call.row_values == nullptr && call.values == nullptr),
                "there are buffers for values, but `returns_values` is not set.");
  const std::size_t value_bytes = call.returns_values ? 4 : 0;
  check.buffer("handle", call.handle, handle_bytes, 16);
  check.buffer("rows", call.rows, call.row_capacity * shape.row_bytes(), 1);
  check.buffer("row_weights", call.row_weights, call.row_capacity * 4, 4, Inspection::Need::optional);
  check.buffer("output", call.output, call.tokens * shape.row_bytes(), 1);
  check.buffer("row_values", call.row_values, call.row_capacity * value_bytes, 4);
  check.buffer("values", call.values, call.tokens * shape.top_k * value_bytes, 4);
  call.record = record_of(health::CallRecord::Kind::moe_combine, *this, shape.row_bytes(),
                          {.returns_values = call.returns_values});
  return call;
}

}  // namespace weft::moe
