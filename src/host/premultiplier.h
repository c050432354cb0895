#pragma once

#include <vector>

#include "plan/call.h"

namespace weft::host {

/// Applies a call's factor to the rank's own input.
class Premultiplier {
 public:
  /// A piece of the input as it enters the sum. It is valid until the next is asked for.
  const std::byte* piece(const plan::Call& call, const std::byte* input, std::size_t bytes) {
    if (call.factor.applies) [[unlikely]] {
      return multiplied(call, input, bytes);
    }
    return input;
  }

 private:
  const std::byte* multiplied(const plan::Call& call, const std::byte* input, std::size_t bytes);

  std::vector<std::byte> factors_;
  std::vector<std::byte> products_;
};

}  // namespace weft::host
