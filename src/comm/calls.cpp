#include "comm/calls.h"

#include <cstring>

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
  call.stream = arguments.stream;
  if (arguments.factor != nullptr) {
    if (arguments.op != ReduceOp::sum) fail(invalid, "{} on rank {}: only a sum can have a factor.", name, rank);
    call.factor = {true, 0, arguments.factor_on_gpu ? static_cast<const std::byte*>(arguments.factor) : nullptr};
    if (!arguments.factor_on_gpu) std::memcpy(&call.factor.bits, arguments.factor, element_bytes);
  }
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

plan::PeerTransfer check_transfer(const TransferArguments& arguments, int rank, int ranks) {
  constexpr auto invalid = ErrorCode::invalid_argument;
  const std::string_view name = arguments.sends ? "send" : "receive";
  const std::size_t element_bytes = size_of(arguments.type);
  if (element_bytes == 0) {
    fail(invalid, "{} on rank {}: unknown data type {}.", name, rank, static_cast<int>(arguments.type));
  }
  if (arguments.peer < 0 || arguments.peer >= ranks) {
    fail(invalid, "{} on rank {}: the peer is {}, but ranks go from 0 to {}.", name, rank, arguments.peer, ranks - 1);
  }
  if (arguments.count == 0) return {};
  if ((arguments.count | arguments.offset) >> 58 != 0) {
    fail(invalid, "{} on rank {}: the count or offset is larger than any memory.", name, rank);
  }
  if (arguments.data == nullptr) fail(invalid, "{} on rank {}: the buffer is null.", name, rank);
  return {arguments.sends, arguments.peer,
          static_cast<std::byte*>(const_cast<void*>(arguments.data)) + arguments.offset * element_bytes,
          arguments.count * element_bytes, arguments.stream};
}

void Batch::append(const Batch& more) {
  const auto extend = [](auto& list, const auto& items) { list.insert(list.end(), items.begin(), items.end()); };
  for (const auto side : {&Batch::cpu, &Batch::gpu}) {
    extend((this->*side).collectives, (more.*side).collectives);
    extend((this->*side).transfers, (more.*side).transfers);
    extend((this->*side).own_transfers, (more.*side).own_transfers);
  }
}

}  // namespace weft::comm
