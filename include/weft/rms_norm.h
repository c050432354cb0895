#pragma once

#include <cstddef>

namespace weft {

/// The narrow form in which `Communicator::all_reduce_rms_norm` also gives its result, or `Moe` delivers tokens.
enum class Quantization : int {
  none,
  float8_e4m3,       ///< OCP E4M3, up to 448, as on gfx950.
  float8_e4m3_fnuz,  ///< The FNUZ variant of gfx942, up to 224 as in vLLM.
  mxfp4,             ///< Two E2M1 codes in a byte, the first in its low half, and an E8M0 scale for each 32 elements.
  mxfp8,             ///< OCP E4M3 with such scales. Only for `Moe`.
};

/// What follows the sum in `Communicator::all_reduce_rms_norm`. docs/fusion.md gives the arithmetic.
///
/// All buffers are dense, and in the same kind of memory as the call's input. No two may overlap if one is written,
/// but `residual_output` may be `residual`, and either it or the call's output may be the call's input.
struct RmsNorm {
  static constexpr std::size_t max_hidden = 32768;

  std::size_t struct_bytes = sizeof(RmsNorm);
  const void* weight = nullptr;     ///< `hidden` elements
  float epsilon = 1e-6F;            ///< more than 0
  const void* residual = nullptr;   ///< added to the sum; null stands for zeros
  void* residual_output = nullptr;  ///< gets the sum plus the residual, unless it is null

  Quantization quantization = Quantization::none;
  void* quantized = nullptr;  ///< gets the output's codes: a byte for each element, or half a byte
  /// For FP8: one number by which the whole output is divided. It is read when the call runs.
  const float* tensor_scale = nullptr;
  /// Gets the scales that the call works out: a float for each token for FP8 without a `tensor_scale`, and a byte for
  /// each 32 elements for MXFP4.
  void* scales = nullptr;
};

}  // namespace weft
