#include "moe/shape.h"

#include <utility>

#include "diag/fail.h"
#include "health/call_log.h"
#include "numeric/mx.h"
#include "plan/moe.h"

namespace weft::moe {

Shape Shape::of(const MoeOptions& options, int rank, int ranks, bool on_gpu) {
  const auto within = [&](std::string_view name, auto value, std::uint32_t most) {
    if (value < 1 || std::cmp_greater(value, most)) {
      fail(ErrorCode::invalid_argument, "Moe on rank {}: {} must be from 1 to {}, not {}.", rank, name, most, value);
    }
    return static_cast<std::uint32_t>(value);
  };
  if (options.struct_bytes < sizeof options) {
    fail(ErrorCode::invalid_argument, "Moe on rank {}: the MoeOptions has a size of {}, and is not initialised.", rank,
         options.struct_bytes);
  }
  Shape shape{.rank = rank,
              .ranks = ranks,
              .experts = within("experts", options.experts, plan::moe_max_slots),
              .top_k = within("top_k", options.top_k, plan::moe_max_top_k),
              .hidden = within("hidden", options.hidden, plan::moe_max_hidden),
              .max_tokens = within("max_tokens", options.max_tokens, plan::moe_max_tokens),
              .type = options.type,
              .on_gpu = on_gpu};
  const int fewest_slots = (options.experts - 1) / ranks + 1;
  shape.slots = within("slots", options.slots != 0 ? options.slots : fewest_slots, plan::moe_max_slots);
  within("ranks * slots", shape.all_slots(), plan::moe_max_slots);
  within("ranks * max_tokens * top_k", shape.max_rows(MoeLayout::packed, 1), 1U << 30);
  if (shape.hidden % 8 != 0) {
    fail(ErrorCode::invalid_argument, "Moe on rank {}: hidden must be a multiple of 8, not {}.", rank, shape.hidden);
  }
  if (!numeric::is_compressible(shape.type)) {
    fail(
        ErrorCode::invalid_argument,
        "Moe on rank {}: the type must be bfloat16, float16 or float32. For FP8 or MX, give a dispatch a quantization.",
        rank);
  }
  return shape;
}

std::size_t Shape::max_rows(MoeLayout layout, std::size_t alignment) const {
  const std::size_t tokens = std::size_t{max_tokens} * ranks;
  if (layout == MoeLayout::by_token) return tokens;
  if (layout == MoeLayout::batched) return tokens * slots;
  const std::size_t unit = std::max<std::size_t>(alignment, 1);
  return (tokens * top_k + slots * (unit - 1)) / unit * unit;
}

std::string Shape::describe() const {
  return text("{} experts, top {}, {} {}, {} tokens and {} slots, on the {}", experts, top_k, hidden,
              health::CallRecord{.type = static_cast<std::uint8_t>(type)}.type_name(), max_tokens, slots,
              on_gpu ? "GPU" : "CPU");
}

}  // namespace weft::moe
