#include "comm/epilogue.h"

#include <cmath>

#include "diag/fail.h"
#include "numeric/rms_norm.h"

namespace weft::comm {
namespace {

struct Buffer {
  std::string_view name;
  const std::byte* data;
  std::uint64_t bytes;

  [[nodiscard]] bool overlaps(const Buffer& other) const {
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    const auto others_first = reinterpret_cast<std::uintptr_t>(other.data);
    return data != nullptr && other.data != nullptr && first < others_first + other.bytes &&
           others_first < first + bytes;
  }
};

class Checker {
 public:
  Checker(std::string_view function, int rank) : function_{function}, rank_{rank} {}

  template <typename... Args>
  void require(bool holds, fmt::format_string<const Args&...> why, const Args&... args) const {
    if (!holds) fail(ErrorCode::invalid_argument, "{} on rank {}: {}", function_, rank_, text(why, args...));
  }

  void require_apart(const Buffer& written, std::initializer_list<Buffer> others) const {
    for (const Buffer& other : others) {
      require(!written.overlaps(other), "the {} overlaps the {}.", written.name, other.name);
    }
  }

 private:
  std::string_view function_;
  int rank_;
};

void check_quantization(const Checker& checker, const RmsNorm& given, std::size_t hidden) {
  checker.require(given.quantization != Quantization::mxfp8, "a norm cannot give MXFP8.");
  checker.require(given.quantization >= Quantization::none && given.quantization <= Quantization::mxfp4,
                  "unknown quantization {}.", static_cast<int>(given.quantization));
  if (given.quantization == Quantization::none) {
    return checker.require(given.quantized == nullptr && given.tensor_scale == nullptr && given.scales == nullptr,
                           "there are buffers for a quantization, but none is chosen.");
  }
  checker.require(given.quantized != nullptr, "the quantized output is null.");
  if (given.quantization != Quantization::mxfp4) {
    return checker.require((given.tensor_scale == nullptr) != (given.scales == nullptr),
                           "FP8 needs either a tensor scale or a buffer for the tokens' scales, and not both.");
  }
  checker.require(given.scales != nullptr && given.tensor_scale == nullptr,
                  "MXFP4 needs a buffer for its scales, and takes no tensor scale.");
  checker.require(hidden % numeric::mx_block == 0, "MXFP4 needs a hidden size that is a multiple of {}, not {}.",
                  numeric::mx_block, hidden);
}

void check_overlaps(const Checker& checker, const plan::Call& call, const plan::Norm& norm) {
  const std::uint64_t tokens = call.block_bytes / norm.row_bytes();
  const Buffer input{"input", call.input, call.block_bytes};
  const Buffer output{"output", call.output, call.block_bytes};
  const Buffer weight{"weight", norm.weight, norm.row_bytes()};
  const Buffer residual{"residual", norm.residual, call.block_bytes};
  const Buffer residual_output{"residual output", norm.residual_output, call.block_bytes};
  const Buffer quantized{"quantized output", norm.quantized, tokens * norm.code_bytes()};
  const Buffer tensor_scale{"tensor scale", norm.tensor_scale, sizeof(float)};
  const Buffer scales{"buffer for scales", norm.scales, tokens * norm.scale_bytes()};
  checker.require_apart(output, {weight, residual, tensor_scale, residual_output});
  checker.require_apart(residual_output, {weight, tensor_scale});
  for (const Buffer& replaced : {input, residual}) {
    if (residual_output.data != replaced.data) checker.require_apart(residual_output, {replaced});
  }
  checker.require_apart(quantized, {input, output, weight, residual, residual_output, tensor_scale, scales});
  checker.require_apart(scales, {input, output, weight, residual, residual_output});
}

void add_norm(plan::Call& call, const RmsNorm& given, std::size_t hidden, int rank) {
  const Checker checker{"all_reduce_rms_norm", rank};
  checker.require(given.struct_bytes >= sizeof(RmsNorm), "the RmsNorm has a size of {}, and is not initialised.",
                  given.struct_bytes);
  checker.require(numeric::can_normalize(call.type), "the type must be float16 or bfloat16.");
  checker.require(hidden >= 1 && hidden <= RmsNorm::max_hidden, "the hidden size goes from 1 to {}, and is {}.",
                  RmsNorm::max_hidden, hidden);
  checker.require(std::isfinite(given.epsilon) && given.epsilon > 0, "epsilon must be finite and more than 0, not {}.",
                  given.epsilon);
  checker.require(!call.factor.applies, "it takes no factor.");
  if (call.block_bytes == 0) return;
  checker.require(given.weight != nullptr, "the weight is null.");
  check_quantization(checker, given, hidden);
  call.norm = plan::Norm{.weight = static_cast<const std::byte*>(given.weight),
                         .residual = static_cast<const std::byte*>(given.residual),
                         .residual_output = static_cast<std::byte*>(given.residual_output),
                         .quantized = static_cast<std::byte*>(given.quantized),
                         .tensor_scale = reinterpret_cast<const std::byte*>(given.tensor_scale),
                         .scales = static_cast<std::byte*>(given.scales),
                         .hidden = static_cast<std::uint32_t>(hidden),
                         .epsilon = given.epsilon,
                         .quantization = given.quantization};
  check_overlaps(checker, call, *call.norm);
  call.request.ordered = true;  // so that the sum is in fp32, and the same with a fused kernel as without
}

void add_bias(plan::Call& call, const void* bias, int rank) {
  const Checker checker{"all_reduce_with_bias", rank};
  checker.require(bias != nullptr, "the bias is null.");
  call.bias = static_cast<const std::byte*>(bias);
  checker.require_apart({"output", call.output, call.block_bytes}, {{"bias", call.bias, call.block_bytes}});
}

}  // namespace

void add_epilogue(plan::Call& call, const Epilogue& epilogue, int rank) {
  if (epilogue.norm != nullptr) return add_norm(call, *epilogue.norm, epilogue.hidden, rank);
  add_bias(call, epilogue.bias, rank);
}

}  // namespace weft::comm
