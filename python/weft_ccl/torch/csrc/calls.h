#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "job.h"

namespace weft::pytorch {

inline std::optional<DataType> type_of(at::ScalarType type) {
  switch (type) {
    case at::kChar: return DataType::int8;
    case at::kByte: return DataType::uint8;
    case at::kInt: return DataType::int32;
    case at::kUInt32: return DataType::uint32;
    case at::kLong: return DataType::int64;
    case at::kUInt64: return DataType::uint64;
    case at::kHalf: return DataType::float16;
    case at::kFloat: return DataType::float32;
    case at::kDouble: return DataType::float64;
    case at::kBFloat16: return DataType::bfloat16;
    case at::kFloat8_e4m3fn: return DataType::float8_e4m3;
    case at::kFloat8_e5m2: return DataType::float8_e5m2;
    case at::kFloat8_e4m3fnuz: return DataType::float8_e4m3_fnuz;
    case at::kFloat8_e5m2fnuz: return DataType::float8_e5m2_fnuz;
    default: return std::nullopt;
  }
}

/// Null for a tensor that is undefined, as a buffer is that only the root has.
inline void* address_of(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }

/// Adds Weft's calls to a job. The tensors are plain ones that the job has given.
class Calls {
 public:
  Calls(Job& job, int rank, int ranks) : job_{job}, rank_{rank}, ranks_{ranks} {}

  void broadcast(const at::Tensor& input, const at::Tensor& output, int root) {
    check_rank("root", root);
    add(copied(input, 1, output, 1), &Communicator::broadcast, root);
  }
  void all_gather(const at::Tensor& input, const at::Tensor& output) {
    add(copied(input, 1, output, ranks_), &Communicator::all_gather);
  }
  void all_to_all(const at::Tensor& input, const at::Tensor& output) {
    add(copied(input, ranks_, output, ranks_), &Communicator::all_to_all);
  }
  void gather(const at::Tensor& input, const at::Tensor& output, int root) {
    check_rank("root", root);
    add(copied(input, 1, output, ranks_), &Communicator::gather, root);
  }
  void scatter(const at::Tensor& input, const at::Tensor& output, int root) {
    check_rank("root", root);
    add(copied(input, ranks_, output, 1), &Communicator::scatter, root);
  }

  void all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op) {
    if (is_bitwise(op)) return all_gather(tensor, combined_into(tensor, tensor, op));
    const Buffers buffers = reduced(scaled(tensor, op), 1, tensor, op);
    add(buffers, &Communicator::all_reduce, buffers.op);
  }
  void reduce(const at::Tensor& input, const at::Tensor& output, const c10d::ReduceOp& op, int root) {
    check_rank("root", root);
    if (is_bitwise(op)) return gather(input, combined_into(rank_ == root ? output : at::Tensor{}, input, op), root);
    const Buffers buffers = reduced(scaled(input, op), 1, output, op);
    add(buffers, &Communicator::reduce, buffers.op, root);
  }
  void reduce_scatter(const at::Tensor& input, const at::Tensor& output, const c10d::ReduceOp& op) {
    if (is_bitwise(op)) return all_to_all(input, combined_into(output, output, op));
    const Buffers buffers = reduced(scaled(input, op), ranks_, output, op);
    add(buffers, &Communicator::reduce_scatter, buffers.op);
  }

  void send(const at::Tensor& tensor, int peer, std::optional<int> tag) {
    check_rank("peer", peer);
    job_.calls.emplace_back(
        [own = copied(tensor, 1, {}, 1), to = Peer{peer, rank_}, tag](Communicator& rank, const CallOptions& options) {
          tag ? rank.send_tagged(own.input, own.count, own.type, to.rank, *tag, options)
              : rank.send(own.input, own.count, own.type, to.in(rank), options);
        });
  }
  void receive(const at::Tensor& tensor, int peer, std::optional<int> tag) {
    if (peer != Communicator::any_rank || !tag) check_rank("peer", peer);
    job_.calls.emplace_back([own = copied({}, 1, tensor, 1), from = Peer{peer, rank_}, tag, sender = job_.sender](
                                Communicator& rank, const CallOptions& options) {
      tag ? rank.receive_tagged(own.output, own.count, own.type, from.rank, *tag, sender.get(), options)
          : rank.receive(own.output, own.count, own.type, from.in(rank), options);
    });
  }

 private:
  struct Buffers {
    const void* input;
    void* output;
    std::size_t count;
    DataType type;
    ReduceOp op = ReduceOp::sum;
  };

  struct Peer {
    int rank;
    int own_rank;

    /// A transfer may run on a communicator of just the two ranks.
    [[nodiscard]] int in(const Communicator& communicator) const {
      return communicator.size() == 2 && rank != own_rank ? 1 - communicator.rank() : rank;
    }
  };

  template <typename Member, typename... Rest>
  void add(const Buffers& buffers, Member member, Rest... rest) {
    job_.calls.emplace_back([=](Communicator& rank, const CallOptions& options) {
      (rank.*member)(buffers.input, buffers.output, buffers.count, buffers.type, rest..., options);
    });
  }

  void check_rank(const char* role, int rank) const {
    if (rank < 0 || rank >= ranks_)
      refuse(job_.title, "'s ", role, " is ", rank, ", but the group has ", ranks_, " ranks.");
  }

  /// Checks that the tensors consist of so many equal blocks. A type that Weft does not know is taken as bytes.
  [[nodiscard]] Buffers copied(const at::Tensor& input, int input_blocks, const at::Tensor& output,
                               int output_blocks) const {
    const at::Tensor& first = input.defined() ? input : output;
    const std::int64_t count = first.numel() / (input.defined() ? input_blocks : output_blocks);
    for (const auto& [tensor, blocks] : {std::pair{&input, input_blocks}, std::pair{&output, output_blocks}}) {
      if (tensor->defined() && (tensor->numel() != count * blocks || tensor->scalar_type() != first.scalar_type())) {
        refuse(job_.title, " needs ", blocks, " equal parts of ", first.scalar_type(), " with ", count,
               " elements each, but the ", tensor == &input ? "input" : "output", " has ", tensor->numel(), " of ",
               tensor->scalar_type(), ".");
      }
    }
    const std::optional<DataType> type = type_of(first.scalar_type());
    return {address_of(input), address_of(output), static_cast<std::size_t>(count * (type ? 1 : first.element_size())),
            type.value_or(DataType::uint8)};
  }

  [[nodiscard]] Buffers reduced(const at::Tensor& input, int input_blocks, const at::Tensor& output,
                                const c10d::ReduceOp& op) const {
    Buffers buffers = copied(input, input_blocks, output, 1);
    const at::ScalarType type = input.scalar_type();
    buffers.op = operation_of(op, type);
    const bool adds = buffers.op == ReduceOp::sum || buffers.op == ReduceOp::average;
    if (type == at::kBool && buffers.op != ReduceOp::average) {
      buffers.op = adds || buffers.op == ReduceOp::max ? ReduceOp::max : ReduceOp::min;
    } else if (at::isComplexType(type) && adds && type_of(c10::toRealValueType(type))) {
      buffers.type = *type_of(c10::toRealValueType(type));
      buffers.count /= size_of(buffers.type);
    } else if (!type_of(type)) {
      refuse_to_combine(type, op);
    }
    return buffers;
  }

  [[noreturn]] static void refuse_to_combine(at::ScalarType type, const c10d::ReduceOp& op) {
    constexpr std::array names{"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"};
    refuse("Weft cannot combine tensors of ", type, " by ", op.op_ < names.size() ? names[op.op_] : "that operation",
           ".");
  }

  static ReduceOp operation_of(const c10d::ReduceOp& op, at::ScalarType type) {
    switch (op.op_) {
      case c10d::ReduceOp::SUM:
      case c10d::ReduceOp::PREMUL_SUM: return ReduceOp::sum;
      case c10d::ReduceOp::AVG: return ReduceOp::average;
      case c10d::ReduceOp::PRODUCT: return ReduceOp::product;
      case c10d::ReduceOp::MIN: return ReduceOp::min;
      case c10d::ReduceOp::MAX: return ReduceOp::max;
      default: refuse_to_combine(type, op);
    }
  }

  at::Tensor scaled(const at::Tensor& input, const c10d::ReduceOp& op) {
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return input;
    if (!op.supplement_ || at::isIntegralType(input.scalar_type(), true)) refuse_to_combine(input.scalar_type(), op);
    const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
    const at::Tensor factor = given.tensor_factor.defined() ? given.tensor_factor.reshape({})
                                                            : at::scalar_tensor(given.double_factor, at::kDouble);
    if (!factor.is_cpu()) job_.hold(factor);
    at::Tensor product = job_.scratch(input.sizes(), input);
    job_.before.emplace_back([=]() mutable { at::mul_out(product, input, factor); });
    return product;
  }

  static bool is_bitwise(const c10d::ReduceOp& op) {
    return op.op_ == c10d::ReduceOp::BAND || op.op_ == c10d::ReduceOp::BOR || op.op_ == c10d::ReduceOp::BXOR;
  }

  /// The library has no bitwise operations. This gives room for each rank's terms, and then combines them into
  /// `output`, if this rank has one.
  at::Tensor combined_into(const at::Tensor& output, const at::Tensor& like, const c10d::ReduceOp& op) {
    if (!at::isIntegralType(like.scalar_type(), true)) refuse_to_combine(like.scalar_type(), op);
    if (!output.defined()) return {};
    at::Tensor terms = job_.scratch({ranks_, like.numel()}, like);
    job_.after.insert(job_.after.begin(), [=, kind = op.op_] {
      const at::Tensor result = output.view(-1).copy_(terms[0]);
      for (std::int64_t rank = 1; rank < terms.size(0); ++rank) {
        if (kind == c10d::ReduceOp::BAND) result.bitwise_and_(terms[rank]);
        if (kind == c10d::ReduceOp::BOR) result.bitwise_or_(terms[rank]);
        if (kind == c10d::ReduceOp::BXOR) result.bitwise_xor_(terms[rank]);
      }
    });
    return terms;
  }

  Job& job_;
  int rank_;
  int ranks_;
};

}  // namespace weft::pytorch
