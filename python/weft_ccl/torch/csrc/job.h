#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "status.h"
#include "weft/weft.h"

namespace weft::pytorch {

using Tensors = std::vector<at::Tensor>;
using Storages = std::vector<c10::Storage>;

/// One of PyTorch's operations as Weft's calls, with the copies that go before and after them. Making one checks the
/// tensors and allocates, but reads none of them, since earlier work may still be writing there.
class Job {
 public:
  using Call = std::function<void(Communicator&, const CallOptions&)>;
  using Step = std::function<void()>;

  /// `title` is the profiler's name for it.
  Job(c10d::OpType type, const char* title, Tensors inputs, Tensors result, at::Device device)
      : type{type}, title{title}, inputs{std::move(inputs)}, result{std::move(result)}, device{device} {}

  /// Each gives the tensor itself if that is laid out plainly, and otherwise a copy.
  at::Tensor read(const at::Tensor& tensor) { return stage(tensor, true, false); }
  at::Tensor write(const at::Tensor& tensor) { return stage(tensor, false, true); }
  at::Tensor update(const at::Tensor& tensor) { return stage(tensor, true, true); }

  /// Each gives one tensor that stands for a list of them, which must all be like `like`.
  at::Tensor read_parts(const Tensors& parts, const at::Tensor& like) { return stage_parts(parts, like, false); }
  at::Tensor write_parts(const Tensors& parts, const at::Tensor& like) { return stage_parts(parts, like, true); }

  at::Tensor scratch(at::IntArrayRef sizes, const at::Tensor& like) {
    at::Tensor made = at::empty(sizes, like.options());
    held.push_back(made.storage());
    return made;
  }

  /// Keeps a tensor's memory for as long as the job, even if the tensor is given other data meanwhile.
  void hold(const at::Tensor& tensor) {
    if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized()) {
      refuse(title, " takes only dense tensors that are neither nested nor quantized, not ", tensor.toString(), ".");
    }
    if (tensor.device() != device)
      refuse(title, " has one tensor on ", device, ", but another on ", tensor.device(), ".");
    if (tensor.numel() > 0 && tensor.storage().nbytes() == 0) refuse(title, " has a tensor whose storage was freed.");
    held.push_back(tensor.storage());
  }

  /// Adds another job's work, to run in one group with this one's.
  void append(const Job& other) {
    if (other.device != device) refuse("coalesced operations are on both ", device, " and ", other.device, ".");
    if (other.must_run_alone) refuse(other.title, " cannot be coalesced.");
    const auto extend = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
    extend(inputs, other.inputs);
    extend(result, other.result);
    extend(held, other.held);
    extend(before, other.before);
    extend(calls, other.calls);
    extend(after, other.after);
    is_transfer = is_transfer && other.is_transfer;
  }

  /// With a request, calls on the CPU go on in the background, and `finish` must wait for them.
  void start(Communicator& communicator, void* stream, Request* request = nullptr) const {
    take(before);
    const CallOptions options{.stream = stream};
    if (calls.size() == 1 && request == nullptr) return calls[0](communicator, options);
    group_start();
    try {
      for (const Call& call : calls) call(communicator, options);
    } catch (...) {
      group_simulate_end();  // drops the calls before the one that was refused
      throw;
    }
    group_end(request);
  }
  void finish() const { take(after); }

  c10d::OpType type;
  const char* title;
  Tensors inputs;  ///< for the profiler
  Tensors result;
  at::Device device;

  Storages held;
  std::vector<Step> before;
  std::vector<Call> calls;
  std::vector<Step> after;

  std::optional<Milliseconds> timeout;  ///< instead of the group's
  bool is_transfer = false;             ///< it has nothing but sends and receives, which any two ranks may make
  bool must_run_alone = false;          ///< its one call makes several, each of which needs the result of the last
  std::optional<int> peer;              ///< of a send or a receive that is not coalesced
  std::shared_ptr<int> sender;          ///< of a receive, once that has ended

 private:
  /// As in PyTorch's own backends, autograd sees none of this.
  static void take(const std::vector<Step>& steps) {
    if (steps.empty()) return;
    const at::AutoDispatchBelowADInplaceOrView unseen;
    for (const Step& step : steps) step();
  }

  void copy(std::vector<Step>& when, const at::Tensor& to, const at::Tensor& from) {
    if (&when == &after && at::has_internal_overlap(to) == at::MemOverlap::Yes) {
      refuse(title, " cannot write to a tensor whose elements share memory. Clone it first.");
    }
    when.emplace_back([to, from] { to.copy_(from); });
  }

  at::Tensor stage(const at::Tensor& tensor, bool reads, bool writes) {
    hold(tensor);
    if (tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) return tensor;
    at::Tensor plain = scratch(tensor.sizes(), tensor);
    if (reads) copy(before, plain, tensor);
    if (writes) copy(after, tensor, plain);
    return plain;
  }

  at::Tensor stage_parts(const Tensors& parts, const at::Tensor& like, bool writes) {
    at::Tensor whole = scratch({std::ssize(parts), like.numel()}, like);
    for (std::int64_t index = 0; index < std::ssize(parts); ++index) {
      const at::Tensor& part = parts[index];
      hold(part);
      if (part.numel() != like.numel() || part.scalar_type() != like.scalar_type()) {
        refuse(title, " needs ", like.numel(), " elements of ", like.scalar_type(), " in each tensor of the list, but ",
               "number ", index, " has ", part.numel(), " of ", part.scalar_type(), ".");
      }
      const at::Tensor row = whole[index].view(part.sizes());
      writes ? copy(after, part, row) : copy(before, row, part);
    }
    return whole;
  }
};

}  // namespace weft::pytorch
