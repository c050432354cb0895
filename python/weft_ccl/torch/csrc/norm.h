#pragma once

#include "calls.h"

namespace weft::pytorch {

/// `_norm.py` has checked the tensors and made them plain. They are the input, the residual, the weight and the scale,
/// and then the norm, the new residual, the codes and their scales. Those that do not apply are empty.
inline Job all_reduce_rms_norm(const Tensors& tensors, float epsilon, Quantization quantization) {
  const at::Tensor& input = tensors.at(0);
  Job job{c10d::OpType::ALLREDUCE, "weft:all_reduce_rms_norm", {input}, {}, input.device()};
  for (const at::Tensor& tensor : tensors) job.hold(tensor);
  const auto at = [&](std::size_t index) {
    return tensors.at(index).numel() > 0 ? tensors[index].data_ptr() : nullptr;
  };
  const RmsNorm norm{.weight = at(2),
                     .epsilon = epsilon,
                     .residual = at(1),
                     .residual_output = at(5),
                     .quantization = quantization,
                     .quantized = at(6),
                     .tensor_scale = static_cast<const float*>(at(3)),
                     .scales = at(7)};
  const std::size_t hidden = input.size(-1);
  const std::size_t tokens = c10::multiply_integers(input.sizes().begin(), input.sizes().end() - 1);
  job.calls.emplace_back([=, from = at(0), to = at(4), type = type_of(input.scalar_type()).value()](
                             Communicator& rank, const CallOptions& options) {
    rank.all_reduce_rms_norm(from, to, tokens, hidden, type, norm, options);
  });
  return job;
}

}  // namespace weft::pytorch
