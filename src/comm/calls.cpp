#include "comm/calls.h"

#include "diag/fail.h"

namespace weft::comm {

plan::Call check_call(const Arguments& arguments, int rank, int ranks) {
  constexpr auto invalid = ErrorCode::invalid_argument;
  const plan::Request request = arguments.request;
  const std::string_view name = plan::name_of(request.collective);
  const std::size_t element_bytes = size_of(arguments.type);
  const ReduceOp op = arguments.op.value_or(ReduceOp::sum);
  if (element_bytes == 0) {
    fail(invalid, "{} on rank {}: unknown data type {}.", name, rank, static_cast<int>(arguments.type));
  }
  if (op < ReduceOp::sum || op > ReduceOp::average) {
    fail(invalid, "{} on rank {}: unknown operation {}.", name, rank, static_cast<int>(op));
  }
  if (request.root < 0 || request.root >= ranks) {
    fail(invalid, "{} on rank {}: the root is {}, but ranks go from 0 to {}.", name, rank, request.root, ranks - 1);
  }
  std::uint64_t all_blocks = 0;
  if (__builtin_mul_overflow(arguments.count, element_bytes * ranks, &all_blocks) || all_blocks >> 62 != 0) {
    fail(invalid, "{} on rank {}: the count {} is larger than any memory.", name, rank, arguments.count);
  }

  const plan::Layout layout = plan::layout_of(request, ranks, rank);
  plan::Call call{request,
                  layout.input_blocks > 0 ? static_cast<const std::byte*>(arguments.input) : nullptr,
                  layout.output_blocks > 0 ? static_cast<std::byte*>(arguments.output) : nullptr,
                  arguments.count * element_bytes,
                  arguments.op ? arguments.type : DataType::uint8,
                  op,
                  false};
  if (call.block_bytes == 0) return call;
  if (layout.input_blocks > 0 && call.input == nullptr) {
    fail(invalid, "{} on rank {}: the input buffer is null.", name, rank);
  }
  if (layout.output_blocks > 0 && call.output == nullptr) {
    fail(invalid, "{} on rank {}: the output buffer is null.", name, rank);
  }

  const auto input = reinterpret_cast<std::uintptr_t>(call.input);
  const auto output = reinterpret_cast<std::uintptr_t>(call.output);
  if (input >= output + layout.output_blocks * call.block_bytes ||
      output >= input + layout.input_blocks * call.block_bytes) {
    return call;
  }
  // In place, the smaller buffer is this rank's block of the larger.
  const std::uint64_t own_block = rank * call.block_bytes;
  call.in_place = input + (layout.input_blocks > layout.output_blocks ? own_block : 0) ==
                  output + (layout.output_blocks > layout.input_blocks ? own_block : 0);
  if (!call.in_place) fail(invalid, "{} on rank {}: the input and output overlap without being in place.", name, rank);
  return call;
}

}  // namespace weft::comm
