#pragma once

#include <algorithm>
#include <numeric>

#include "calls.h"
#include "sparse.h"

namespace weft::pytorch {

using Lists = std::vector<Tensors>;
using Sizes = std::vector<std::int64_t>;

/// Makes one rank's job for each of PyTorch's operations.
class Operations {
 public:
  Operations(int rank, int ranks) : rank_{rank}, ranks_{ranks} {}

  [[nodiscard]] Job all_reduce(const Tensors& tensors, const c10d::ReduceOp& op) const {
    if (!tensors.empty() && tensors[0].is_sparse()) return sparse_all_reduce(tensors, op);
    Job job = begin(OpType::ALLREDUCE, "weft:all_reduce", tensors, tensors);
    for (const at::Tensor& tensor : tensors) calls(job).all_reduce(job.update(tensor), op);
    return job;
  }

  [[nodiscard]] Job broadcast(const Tensors& tensors, int root) const {
    Job job = begin(OpType::BROADCAST, "weft:broadcast", tensors, tensors);
    for (const at::Tensor& tensor : tensors) {
      const at::Tensor plain = rank_ == root ? job.read(tensor) : job.write(tensor);
      calls(job).broadcast(plain, plain, root);
    }
    return job;
  }

  [[nodiscard]] Job reduce(const Tensors& tensors, const c10d::ReduceOp& op, int root) const {
    Job job = begin(OpType::REDUCE, "weft:reduce", tensors, tensors);
    for (const at::Tensor& tensor : tensors) {
      const at::Tensor plain = rank_ == root ? job.update(tensor) : job.read(tensor);
      calls(job).reduce(plain, plain, op, root);
    }
    return job;
  }

  [[nodiscard]] Job all_gather(const Lists& outputs, const Tensors& inputs) const {
    Job job = begin(OpType::ALLGATHER, "weft:all_gather", inputs, joined(outputs));
    check_length(job, outputs, inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const Tensors& parts = outputs[index];
      check_length(job, parts, ranks_);
      const at::Tensor input = job.read(inputs[index]);
      if (are_even(parts)) {
        calls(job).all_gather(input, job.write_parts(parts, input));
        continue;
      }
      for (int root = 0; root < ranks_; ++root) {
        calls(job).broadcast(root == rank_ ? input : at::Tensor{}, job.write(parts[root]), root);
      }
    }
    return job;
  }

  /// Here there is a list for each rank, and not for each input.
  [[nodiscard]] Job all_gather_coalesced(const Lists& outputs, const Tensors& inputs) const {
    Lists by_input(inputs.size());
    for (const Tensors& parts : outputs) {
      if (parts.size() != inputs.size())
        refuse("each rank's list must have ", inputs.size(), " tensors, as the input has.");
      for (std::size_t index = 0; index < parts.size(); ++index) by_input[index].push_back(parts[index]);
    }
    return all_gather(by_input, inputs);
  }

  [[nodiscard]] Job all_gather_single(const Tensors& outputs, const Tensors& inputs) const {
    Job job = begin(OpType::_ALLGATHER_BASE, "weft:all_gather", inputs, outputs);
    check_length(job, outputs, inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      calls(job).all_gather(job.read(inputs[index]), job.write(outputs[index]));
    }
    return job;
  }

  [[nodiscard]] Job reduce_scatter(const Tensors& outputs, const Lists& inputs, const c10d::ReduceOp& op) const {
    Job job = begin(OpType::REDUCE_SCATTER, "weft:reduce_scatter", joined(inputs), outputs);
    check_length(job, inputs, outputs.size());
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const Tensors& parts = inputs[index];
      check_length(job, parts, ranks_);
      const at::Tensor output = job.write(outputs[index]);
      if (are_even(parts)) {
        calls(job).reduce_scatter(job.read_parts(parts, output), output, op);
        continue;
      }
      for (int root = 0; root < ranks_; ++root) {
        calls(job).reduce(job.read(parts[root]), root == rank_ ? output : at::Tensor{}, op, root);
      }
    }
    return job;
  }

  [[nodiscard]] Job reduce_scatter_single(const Tensors& outputs, const Tensors& inputs,
                                          const c10d::ReduceOp& op) const {
    Job job = begin(OpType::_REDUCE_SCATTER_BASE, "weft:reduce_scatter", inputs, outputs);
    check_length(job, outputs, inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      calls(job).reduce_scatter(job.read(inputs[index]), job.write(outputs[index]), op);
    }
    return job;
  }

  [[nodiscard]] Job gather(const Lists& outputs, const Tensors& inputs, int root) const {
    const Tensors parts = rank_ == root ? joined(outputs) : Tensors{};
    Job job = begin(OpType::GATHER, "weft:gather", inputs, parts);
    check_length(job, inputs, 1);
    check_length(job, parts, rank_ == root ? ranks_ : 0);
    const at::Tensor input = job.read(inputs[0]);
    calls(job).gather(input, rank_ == root ? job.write_parts(parts, input) : at::Tensor{}, root);
    return job;
  }

  [[nodiscard]] Job gather_single(const at::Tensor& output, const at::Tensor& input, int root) const {
    Job job = begin(OpType::GATHER, "weft:gather", {input}, {output});
    calls(job).gather(job.read(input), rank_ == root ? job.write(output) : at::Tensor{}, root);
    return job;
  }

  [[nodiscard]] Job scatter(const Tensors& outputs, const Lists& inputs, int root) const {
    const Tensors parts = rank_ == root ? joined(inputs) : Tensors{};
    Job job = begin(OpType::SCATTER, "weft:scatter", parts, outputs);
    check_length(job, outputs, 1);
    check_length(job, parts, rank_ == root ? ranks_ : 0);
    const at::Tensor output = job.write(outputs[0]);
    calls(job).scatter(rank_ == root ? job.read_parts(parts, output) : at::Tensor{}, output, root);
    return job;
  }

  [[nodiscard]] Job all_to_all(const Tensors& outputs, const Tensors& inputs) const {
    Job job = begin(OpType::ALLTOALL, "weft:all_to_all", inputs, outputs);
    check_length(job, inputs, ranks_);
    check_length(job, outputs, ranks_);
    Tensors sources;
    Tensors targets;
    for (const at::Tensor& input : inputs) sources.push_back(job.read(input));
    for (const at::Tensor& output : outputs) targets.push_back(job.write(output));
    exchange(job, targets, sources);
    return job;
  }

  [[nodiscard]] Job all_to_all_single(const at::Tensor& output, const at::Tensor& input, const Sizes& output_sizes,
                                      const Sizes& input_sizes) const {
    Job job = begin(OpType::ALLTOALL_BASE, "weft:all_to_all", {input}, {output});
    const at::Tensor source = job.read(input);
    const at::Tensor target = job.write(output);
    if (output_sizes.empty() && input_sizes.empty()) {
      calls(job).all_to_all(source, target);
    } else {
      exchange(job, rows_of(target, output_sizes), rows_of(source, input_sizes));
    }
    return job;
  }

  [[nodiscard]] Job send(const Tensors& tensors, int peer, int tag) const {
    Job job = begin_transfer(OpType::SEND, "weft:send", tensors, peer);
    for (const at::Tensor& tensor : tensors) calls(job).send(job.read(tensor), peer, tag_of(job, tag));
    return job;
  }

  /// The peer may be `Communicator::any_rank`.
  [[nodiscard]] Job receive(const Tensors& tensors, int peer, int tag) const {
    const bool takes_any = peer == Communicator::any_rank;
    Job job = takes_any ? begin_transfer(OpType::RECVANYSOURCE, "weft:recvAnySource", tensors, peer)
                        : begin_transfer(OpType::RECV, "weft:recv", tensors, peer);
    if (takes_any && !job.device.is_cpu()) refuse("only the CPU can receive from any rank. Name the source.");
    job.sender = std::make_shared<int>(peer);
    for (const at::Tensor& tensor : tensors) calls(job).receive(job.write(tensor), peer, tag_of(job, tag));
    return job;
  }

  static Job barrier() {
    Job job{OpType::BARRIER, "weft:barrier", {}, {}, at::kCPU};
    job.calls.emplace_back([](Communicator& rank, const CallOptions&) { rank.barrier(); });
    return job;
  }

 private:
  using OpType = c10d::OpType;

  [[nodiscard]] Calls calls(Job& job) const { return {job, rank_, ranks_}; }

  static Job begin(OpType type, const char* title, const Tensors& inputs, const Tensors& result) {
    if (inputs.empty() && result.empty()) refuse(title, " needs at least one tensor.");
    return {type, title, inputs, result, (inputs.empty() ? result : inputs)[0].device()};
  }

  static Job begin_transfer(OpType type, const char* title, const Tensors& tensors, int peer) {
    Job job = begin(type, title, tensors, tensors);
    job.is_transfer = true;
    job.peer = peer;
    return job;
  }

  /// As in RCCL, a GPU ignores tags. Negative ones are the backend's own.
  [[nodiscard]] std::optional<int> tag_of(const Job& job, int tag) const {
    if (!job.device.is_cpu() || job.peer == rank_) return std::nullopt;
    if (tag < 0) refuse("a tag cannot be negative, as ", tag, " is.");
    return tag;
  }

  static void check_length(const Job& job, const auto& list, std::size_t length) {
    if (list.size() != length)
      refuse(job.title, " needs a list of ", length, " here, but was given ", list.size(), ".");
  }

  static bool are_even(const Tensors& parts) {
    return std::ranges::all_of(parts, [&](const at::Tensor& part) { return part.numel() == parts[0].numel(); });
  }

  static Tensors joined(const Lists& lists) {
    Tensors all;
    for (const Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
    return all;
  }

  [[nodiscard]] Tensors rows_of(const at::Tensor& tensor, Sizes sizes) const {
    const std::int64_t rows = tensor.dim() > 0 ? tensor.size(0) : -1;
    if (sizes.empty()) sizes.assign(ranks_, rows / ranks_);
    if (std::ssize(sizes) != ranks_ || std::reduce(sizes.begin(), sizes.end()) != rows || std::ranges::min(sizes) < 0) {
      refuse("the split sizes ", at::IntArrayRef{sizes}, " must be ", ranks_,
             " numbers, none negative, that add up to the first dimension of ", tensor.sizes(), ".");
    }
    return tensor.detach().split_with_sizes(sizes);
  }

  void exchange(Job& job, const Tensors& targets, const Tensors& sources) const {
    if (targets[rank_].numel() != sources[rank_].numel()) {
      refuse(job.title, " has rank ", rank_, " send ", sources[rank_].numel(), " elements to itself, but receive ",
             targets[rank_].numel(), ".");
    }
    for (int peer = 0; peer < ranks_; ++peer) {
      if (targets[peer].scalar_type() != sources[peer].scalar_type()) {
        refuse(job.title, " has both ", sources[peer].scalar_type(), " and ", targets[peer].scalar_type(), ".");
      }
      calls(job).send(sources[peer], peer, {});
      calls(job).receive(targets[peer], peer, {});
    }
  }

  int rank_;
  int ranks_;
};

}  // namespace weft::pytorch
