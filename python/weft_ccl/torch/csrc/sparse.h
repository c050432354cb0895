#pragma once

#include <numeric>

#include "calls.h"

namespace weft::pytorch {

/// Gives all ranks' plain tensors, joined along their first dimension. `rows` is its length on each rank.
inline at::Tensor gather_rows(Communicator& rank, const at::Tensor& own, const std::vector<std::int64_t>& rows) {
  std::vector<std::int64_t> sizes = own.sizes().vec();
  sizes[0] = std::reduce(rows.begin(), rows.end());
  at::Tensor all = at::empty(sizes, own.options());
  const Tensors parts = all.split_with_sizes(rows);
  Job job{c10d::OpType::ALLGATHER, "weft:sparse_all_reduce", {}, {}, at::kCPU};
  Calls calls{job, rank.rank(), rank.size()};
  for (int peer = 0; peer < rank.size(); ++peer) {
    calls.send(own, peer, {});
    calls.receive(parts[peer], peer, {});
  }
  job.start(rank, nullptr);
  return all;
}

/// Every rank gets every rank's entries, and sums those at the same index in the order of the ranks.
inline void sum_sparse(Communicator& rank, const at::Tensor& tensor) {
  const at::AutoDispatchBelowADInplaceOrView unseen;
  const at::Tensor own = tensor.coalesce();
  const std::int64_t shape = static_cast<std::int64_t>(
      c10::get_hash(own.sizes().vec(), own.sparse_dim(), static_cast<int>(own.scalar_type())));
  const std::array summary{own._nnz(), shape};
  std::vector<std::int64_t> summaries(summary.size() * rank.size());
  rank.all_gather(summary.data(), summaries.data(), summary.size(), DataType::int64);
  std::vector<std::int64_t> rows;
  for (int other = 0; other < rank.size(); ++other) {
    rows.push_back(summaries[2 * other]);
    if (summaries[2 * other + 1] == shape) continue;
    std::rethrow_exception(backend_error("ranks disagree about a sparse all_reduce: rank ", rank.rank(), " has ",
                                         own.scalar_type(), " ", own.sizes(), " with ", own.sparse_dim(),
                                         " sparse dimensions, and rank ", other, " has another shape or type."));
  }
  const at::Tensor indices = gather_rows(rank, own._indices().t().contiguous(), rows).t();
  const at::Tensor values = gather_rows(rank, own._values().contiguous(), rows);
  tensor.copy_(at::_sparse_coo_tensor_unsafe(indices, values, own.sizes(), own.options()).coalesce());
}

inline Job sparse_all_reduce(const Tensors& tensors, const c10d::ReduceOp& op) {
  const at::Tensor& tensor = tensors.front();
  if (tensors.size() > 1 || !tensor.is_cpu() || op.op_ != c10d::ReduceOp::SUM) {
    refuse("a sparse all_reduce must be the SUM of one tensor on the CPU. Make the tensor dense.");
  }
  Job job{c10d::OpType::_ALLREDUCE_SPARSE, "weft:sparse_all_reduce", tensors, tensors, at::kCPU};
  job.must_run_alone = true;
  job.calls.emplace_back([tensor](Communicator& rank, const CallOptions&) { sum_sparse(rank, tensor); });
  return job;
}

}  // namespace weft::pytorch
