#include "comm/calls.h"

#include <algorithm>
#include <cstring>

#include "diag/fail.h"
#include "numeric/mx.h"

namespace weft::comm {

namespace {

constexpr auto invalid = ErrorCode::invalid_argument;
/// Smaller messages are not compressed, because latency and not bandwidth sets their time.
constexpr std::uint64_t least_compressed_bytes = 64 << 10;

/// The arguments are passed by value, so that a valid call can keep them in registers.
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Arguments& arguments, int rank,
                                                   fmt::format_string<const Args&...> why, Args... args) {
  fail(invalid, "{} on rank {}: {}", plan::name_of(arguments.request.collective), rank, text(why, args...));
}

[[gnu::noinline]] void apply_numerics(Checked<plan::Call>& checked, const Arguments& arguments, int rank, int ranks,
                                      Numerics numerics) {
  plan::Call& call = checked.call;
  plan::PlanRequest& request = call.request;
  const Compression compression = arguments.compression.value_or(numerics.compression);
  if (compression < Compression::none || compression > Compression::mxfp4) {
    refuse(arguments, rank, "unknown compression {}.", static_cast<int>(compression));
  }
  if (numerics.deterministic && compression != Compression::none) {
    refuse(arguments, rank, "a deterministic communicator cannot compress.");
  }
  request.ordered = numerics.deterministic && arguments.op && arguments.type >= DataType::float16;
  if (compression != Compression::none && ranks > 1 && numeric::is_compressible(arguments.type) &&
      !plan::has_root(request.collective) && (call.op == ReduceOp::sum || call.op == ReduceOp::average) &&
      call.block_bytes * plan::message_blocks(request.collective, ranks) >= least_compressed_bytes) {
    request.compression = compression;
    request.element_bytes = static_cast<std::uint8_t>(size_of(arguments.type));
    checked.record.compression = static_cast<std::uint8_t>(compression);
  }
}

[[gnu::noinline]] plan::Factor factor_of(const Arguments& arguments, int rank) {
  if (arguments.op != ReduceOp::sum) refuse(arguments, rank, "only a sum can have a factor.");
  plan::Factor factor{true, 0, arguments.factor_on_gpu ? static_cast<const std::byte*>(arguments.factor) : nullptr};
  if (!arguments.factor_on_gpu) std::memcpy(&factor.bits, arguments.factor, size_of(arguments.type));
  return factor;
}

/// Returns whether the call is in place.
bool check_buffers(const Arguments& arguments, const plan::Call& call, plan::Layout layout, int rank) {
  if (layout.input_blocks > 0 && call.input == nullptr) refuse(arguments, rank, "the input buffer is null.");
  if (layout.output_blocks > 0 && call.output == nullptr) refuse(arguments, rank, "the output buffer is null.");

  const auto input = reinterpret_cast<std::uintptr_t>(call.input);
  const auto output = reinterpret_cast<std::uintptr_t>(call.output);
  if (input >= output + layout.output_blocks * call.block_bytes ||
      output >= input + layout.input_blocks * call.block_bytes) {
    return false;
  }
  // In place, the smaller buffer is this rank's block of the larger.
  const std::uint64_t own_block = rank * call.block_bytes;
  if (input + (layout.input_blocks > layout.output_blocks ? own_block : 0) !=
      output + (layout.output_blocks > layout.input_blocks ? own_block : 0)) {
    refuse(arguments, rank, "the input and output overlap without being in place.");
  }
  return true;
}

}  // namespace

Numerics numerics_of(const Settings& settings) {
  if (settings.deterministic && settings.compression != Compression::none) {
    fail(ErrorCode::invalid_argument,
         "WEFT_DETERMINISTIC and WEFT_COMPRESS exclude each other: a compressed element's value depends on its "
         "neighbours.");
  }
  return {settings.deterministic, settings.compression};
}

Checked<plan::Call> check_call(const Arguments& arguments, int rank, int ranks, Numerics numerics) {
  const plan::Collective collective = arguments.request.collective;
  const plan::Rank root = arguments.request.root;
  const std::size_t element_bytes = size_of(arguments.type);
  const ReduceOp op = arguments.op.value_or(ReduceOp::sum);
  if (element_bytes == 0) refuse(arguments, rank, "unknown data type {}.", static_cast<int>(arguments.type));
  if (op < ReduceOp::sum || op > ReduceOp::average) {
    refuse(arguments, rank, "unknown operation {}.", static_cast<int>(op));
  }
  if (root < 0 || root >= ranks) refuse(arguments, rank, "the root is {}, but ranks go from 0 to {}.", root, ranks - 1);
  std::uint64_t all_blocks = 0;
  if (__builtin_mul_overflow(arguments.count, element_bytes * ranks, &all_blocks) || all_blocks >> 62 != 0) {
    refuse(arguments, rank, "the count {} is larger than any memory.", arguments.count);
  }
  const plan::Layout layout = plan::layout_of(arguments.request, ranks, rank);
  const std::uint64_t block_bytes = arguments.count * element_bytes;

  // Field by field: an aggregate would be cleared first, which takes as long as all the checks.
  Checked<plan::Call> checked;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  plan::Call& call = checked.call;
  call.request = {collective, root};
  call.input = layout.input_blocks > 0 ? static_cast<const std::byte*>(arguments.input) : nullptr;
  call.output = layout.output_blocks > 0 ? static_cast<std::byte*>(arguments.output) : nullptr;
  call.block_bytes = block_bytes;
  call.type = arguments.type;
  call.op = op;
  call.in_place = block_bytes > 0 && check_buffers(arguments, call, layout, rank);
  call.stream = arguments.stream;
  checked.record = {.count = arguments.count,
                    .other = root,
                    .kind = static_cast<health::CallRecord::Kind>(collective),
                    .type = static_cast<std::uint8_t>(arguments.type),
                    .op = static_cast<std::uint8_t>(op)};
  if (arguments.factor != nullptr) [[unlikely]]
    call.factor = factor_of(arguments, rank);
  if (numerics.deterministic || numerics.compression != Compression::none || arguments.compression) [[unlikely]] {
    apply_numerics(checked, arguments, rank, ranks, numerics);
  }
  if (arguments.epilogue != nullptr) [[unlikely]] {
    add_epilogue(call, *arguments.epilogue, rank);
    checked.record.other = static_cast<std::int32_t>(arguments.epilogue->hidden);
  }
  return checked;
}

Checked<plan::PeerTransfer> check_transfer(const TransferArguments& arguments, int rank, int ranks) {
  const std::string_view name = arguments.sends ? "send" : "receive";
  const std::size_t element_bytes = size_of(arguments.type);
  if (element_bytes == 0) {
    fail(invalid, "{} on rank {}: unknown data type {}.", name, rank, static_cast<int>(arguments.type));
  }
  const bool takes_any = arguments.tag && !arguments.sends && arguments.peer == plan::any_rank;
  if (arguments.tag && (arguments.peer == rank || ranks == 1)) {
    fail(invalid, "{} on rank {}: a tagged message must pass between two different ranks.", name, rank);
  }
  if ((arguments.peer < 0 && !takes_any) || arguments.peer >= ranks) {
    fail(invalid, "{} on rank {}: the peer is {}, but ranks go from 0 to {}.", name, rank, arguments.peer, ranks - 1);
  }
  if (arguments.count == 0 && !arguments.tag) return {};
  if ((arguments.count | arguments.offset) >> 58 != 0) {
    fail(invalid, "{} on rank {}: the count or offset is larger than any memory.", name, rank);
  }
  if (arguments.data == nullptr && arguments.count > 0) fail(invalid, "{} on rank {}: the buffer is null.", name, rank);
  return {{arguments.sends, arguments.peer,
           static_cast<std::byte*>(const_cast<void*>(arguments.data)) + arguments.offset * element_bytes,
           arguments.count * element_bytes, arguments.stream, 0, arguments.tag, arguments.sender},
          {.count = arguments.count,
           .other = arguments.peer,
           .kind = arguments.sends ? health::CallRecord::Kind::send : health::CallRecord::Kind::receive,
           .type = static_cast<std::uint8_t>(arguments.type),
           .tagged = arguments.tag.has_value()}};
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
