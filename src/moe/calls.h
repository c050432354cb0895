#pragma once

#include "health/call_log.h"
#include "hip/device.h"
#include "moe/shape.h"

namespace weft::moe {

/// A checked call. On the GPU its pointers are those that the GPU knows. A buffer that it does not use is null.
template <typename Arguments>
struct CheckedCall : Arguments {
  health::CallRecord record{};
  std::uint32_t signature = 0;  ///< for its messages, once it is signed
};

struct DispatchCall : CheckedCall<MoeDispatch> {
  // Of one token, as it travels and arrives.
  std::uint32_t token_code_bytes = 0;  ///< a multiple of 16
  std::uint32_t token_scale_bytes = 0;

  [[nodiscard]] bool quantizes() const { return quantization != Quantization::none && !is_quantized; }
};

struct CombineCall : CheckedCall<MoeCombine> {};

/// Checks the arguments of one Moe's calls, and throws `invalid_argument` with the cause.
struct CallChecker {
  Shape shape;
  int number;  ///< among the communicator's
  std::size_t handle_bytes;
  const hip::Device* device;  ///< or null

  [[nodiscard]] DispatchCall check(const MoeDispatch& given) const;
  [[nodiscard]] CombineCall check(const MoeCombine& given) const;
};

}  // namespace weft::moe
