#include "host/premultiplier.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "host/simd.h"

namespace weft::host {

const std::byte* Premultiplier::multiplied(const plan::Call& call, const std::byte* input, std::size_t bytes) {
  if (bytes == 0) return input;
  const std::size_t element = size_of(call.type);
  if (factors_.size() < bytes) factors_.resize(bytes);
  products_.resize(factors_.size());
  std::memcpy(factors_.data(), &call.factor.bits, element);
  for (std::size_t filled = element; filled < bytes; filled *= 2) {
    std::memcpy(&factors_[filled], factors_.data(), std::min(filled, bytes - filled));
  }
  const std::array sources{Job::Source{input, 1}, Job::Source{factors_.data(), 1}};
  std::byte* const destination = products_.data();
  reducer_for(call.type, ReduceOp::product)({sources, {&destination, 1}, bytes, 0}, sources.size());
  return destination;
}

}  // namespace weft::host
