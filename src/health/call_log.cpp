#include "health/call_log.h"

#include <algorithm>

#include "diag/fail.h"
#include "plan/moe.h"

namespace weft::health {
namespace {

/// The index is checked, because records also come from other ranks.
template <std::size_t count>
std::string_view pick(const std::array<std::string_view, count>& names, std::size_t index) {
  return index < count ? names[index] : "?";
}

}  // namespace

std::string_view CallRecord::name() const {
  const auto index = static_cast<std::size_t>(kind);
  return kind < Kind::barrier ? plan::collective_names[index]
                              : pick<9>({"barrier", "split", "suspend", "resume", "moe_set_up", "moe_dispatch",
                                         "moe_combine", "send", "receive"},
                                        index - plan::collective_names.size());
}

std::string_view CallRecord::type_name() const {
  return pick<14>({"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16",
                   "float8_e4m3", "float8_e5m2", "float8_e4m3_fnuz", "float8_e5m2_fnuz"},
                  type);
}

std::string_view CallRecord::op_name() const { return pick<5>({"sum", "product", "max", "min", "average"}, op); }

std::string CallRecord::form_name() const {
  const auto form = std::bit_cast<plan::MoeForm>(op);
  return text("{}{}{}{}", pick<5>({"plain", "float8_e4m3", "float8_e4m3_fnuz", "mxfp4", "mxfp8"}, form.quantization),
              form.is_by_token ? ", by token" : "", form.follows_handle ? ", following a handle" : "",
              form.returns_values ? ", with values" : "");
}

std::string CallRecord::describe() const {
  if (moves_tokens()) {
    return text("{} #{} (tokens of {} bytes, {}, on the {}{})", name(), number, count, form_name(),
                on_gpu ? "GPU" : "CPU", captured ? ", captured" : "");
  }
  if (kind >= Kind::barrier && !is_transfer()) return text("{} #{}", name(), number);
  std::string details = text("{} {} on the {}", count, type_name(), on_gpu ? "GPU" : "CPU");
  if (reduces()) details = text("{} of {}", op_name(), details);
  if (tagged) details += ", tagged";
  if (is_transfer()) {
    details += other < 0 ? ", from any rank" : text(", {} rank {}", kind == Kind::send ? "to" : "from", other);
  }
  if (!is_transfer() && plan::has_root(static_cast<plan::Collective>(kind))) details += text(", root {}", other);
  if (hidden() != 0) details += text(", with an RMSNorm over {}", hidden());
  if (compression != 0) details += text(", as {}", pick(plan::compression_names, compression));
  return text("{} #{} ({}{})", name(), number, details, captured ? ", captured" : "");
}

std::vector<CallRecord> CallLog::last(std::size_t most) const {
  // Read the newest first, because a busy writer overwrites the oldest entries first.
  std::vector<CallRecord> calls;
  calls.reserve(most);
  for (std::uint64_t end = added(); end > 0 && calls.size() < most; --end) {
    std::array<std::uint64_t, 4> words{};
    for (std::size_t i = 0; i < words.size(); ++i) {
      words[i] = ring_[(end - 1) % capacity][i].load(std::memory_order_acquire);
    }
    if (added() - (end - 1) >= capacity) break;
    calls.push_back(std::bit_cast<CallRecord>(words));
  }
  std::ranges::reverse(calls);
  return calls;
}

}  // namespace weft::health
