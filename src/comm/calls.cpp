#include "comm/calls.h"

#include <algorithm>
#include <cstring>

#include "diag/fail.h"
#include "numeric/mx.h"

namespace weft::comm {

namespace {

constexpr auto invalid = ErrorCode::invalid_argument;
/// Below this, a message's time is not that of its bytes.
constexpr std::uint64_t least_compressed_bytes = 64 << 10;

void apply_numerics(plan::Call& call, const Arguments& arguments, int rank, int ranks, Numerics numerics) {
  plan::Request& request = call.request;
  const Compression compression = arguments.compression.value_or(numerics.compression);
  if (compression < Compression::none || compression > Compression::mxfp4) {
    fail(invalid, "{} on rank {}: unknown compression {}.", plan::name_of(request.collective), rank,
         static_cast<int>(compression));
  }
  if (numerics.deterministic && compression != Compression::none) {
    fail(invalid, "{} on rank {}: a deterministic communicator cannot compress.", plan::name_of(request.collective),
         rank);
  }
  request.ordered = numerics.deterministic && arguments.op && arguments.type >= DataType::float16;
  if (compression != Compression::none && ranks > 1 && numeric::is_compressible(arguments.type) &&
      !plan::has_root(request.collective) && (call.op == ReduceOp::sum || call.op == ReduceOp::average) &&
      call.block_bytes * plan::message_blocks(request.collective, ranks) >= least_compressed_bytes) {
    request.compression = compression;
    request.element_bytes = static_cast<std::uint8_t>(size_of(arguments.type));
  }
}

void check_buffers(plan::Call& call, plan::Layout layout, int rank) {
  const std::string_view name = plan::name_of(call.request.collective);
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
    return;
  }
  // In place, the smaller buffer is this rank's block of the larger.
  const std::uint64_t own_block = rank * call.block_bytes;
  call.in_place = input + (layout.input_blocks > layout.output_blocks ? own_block : 0) ==
                  output + (layout.output_blocks > layout.input_blocks ? own_block : 0);
  if (!call.in_place) fail(invalid, "{} on rank {}: the input and output overlap without being in place.", name, rank);
}

}  // namespace

Checked<plan::Call> check_call(const Arguments& arguments, int rank, int ranks, Numerics numerics) {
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
  Checked<plan::Call> checked{{request,
                               layout.input_blocks > 0 ? static_cast<const std::byte*>(arguments.input) : nullptr,
                               layout.output_blocks > 0 ? static_cast<std::byte*>(arguments.output) : nullptr,
                               arguments.count * element_bytes, arguments.type, op, false}};
  plan::Call& call = checked.call;
  call.stream = arguments.stream;
  if (arguments.factor != nullptr) {
    if (arguments.op != ReduceOp::sum) fail(invalid, "{} on rank {}: only a sum can have a factor.", name, rank);
    call.factor = {true, 0, arguments.factor_on_gpu ? static_cast<const std::byte*>(arguments.factor) : nullptr};
    if (!arguments.factor_on_gpu) std::memcpy(&call.factor.bits, arguments.factor, element_bytes);
  }
  if (numerics.deterministic || numerics.compression != Compression::none || arguments.compression) [[unlikely]] {
    apply_numerics(call, arguments, rank, ranks, numerics);
  }
  if (call.block_bytes > 0) check_buffers(call, layout, rank);
  checked.record = {.count = arguments.count,
                    .other = request.root,
                    .kind = static_cast<CallRecord::Kind>(request.collective),
                    .type = static_cast<std::uint8_t>(arguments.type),
                    .op = static_cast<std::uint8_t>(op),
                    .compression = static_cast<std::uint8_t>(call.request.compression)};
  return checked;
}

Checked<plan::PeerTransfer> check_transfer(const TransferArguments& arguments, int rank, int ranks) {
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
  return {{arguments.sends, arguments.peer,
           static_cast<std::byte*>(const_cast<void*>(arguments.data)) + arguments.offset * element_bytes,
           arguments.count * element_bytes, arguments.stream},
          {.count = arguments.count,
           .other = arguments.peer,
           .kind = arguments.sends ? CallRecord::Kind::send : CallRecord::Kind::receive,
           .type = static_cast<std::uint8_t>(arguments.type)}};
}

std::vector<plan::OwnTransfer> pair_own_transfers(const Batch& batch, int rank, bool on_gpu) {
  std::vector<plan::PeerTransfer> sends;
  std::vector<plan::PeerTransfer> receives;
  for (const auto& [transfer, record] : batch.transfers) {
    if (transfer.peer == rank && record.on_gpu == on_gpu) (transfer.sends ? sends : receives).push_back(transfer);
  }
  if (!std::ranges::equal(sends, receives, {}, &plan::PeerTransfer::bytes, &plan::PeerTransfer::bytes)) {
    fail(ErrorCode::invalid_usage,
         "rank {}'s sends to itself and receives from itself must be in one group, and match in size.", rank);
  }
  std::vector<plan::OwnTransfer> pairs;
  for (std::size_t i = 0; i < sends.size(); ++i) {
    if (receives[i].data != sends[i].data) pairs.push_back({sends[i], receives[i]});
  }
  return pairs;
}

void Batch::append(const Batch& more) {
  collectives.insert(collectives.end(), more.collectives.begin(), more.collectives.end());
  transfers.insert(transfers.end(), more.transfers.begin(), more.transfers.end());
}

}  // namespace weft::comm
