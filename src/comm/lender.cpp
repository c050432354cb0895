#include "comm/lender.h"

#include <algorithm>

namespace weft::comm {
namespace {

using namespace std::chrono_literals;
using transport::Clock;

void warn_of_copies(const std::string& rank, const Error& error) {
  warn_once("lending",
            text("a buffer of {} cannot be shared, so its data goes through the windows: {}", rank, error.what()));
}

}  // namespace

Lender::Lender(const transport::Health& names, const transport::Secret& secret,
               std::vector<transport::SocketAddress> borrowers, std::optional<Device> device, gpu::Executor* gpu)
    : names_{names}, secret_{secret}, borrowers_{std::move(borrowers)}, device_{device}, gpu_{gpu} {}

std::vector<std::uint64_t> Lender::lend(const Loan& loan, const os::Descriptor* file) const {
  std::vector<std::uint64_t> displacements;
  try {
    for (int rank = 0; rank < names_.size(); ++rank) {
      if (rank == names_.rank()) continue;
      const transport::Deadline deadline = Clock::now() + 2s;
      const transport::Socket socket =
          transport::call(borrowers_[rank], names_.name_of(rank), {.secret = secret_, .rank = names_.rank()}, deadline);
      socket.write(transport::to_bytes(loan), deadline);
      if (file != nullptr) socket.send_descriptor(*file, deadline);
      const auto address =
          transport::from_bytes<std::uintptr_t>(value_or_throw(socket.receive(max_message_bytes, deadline)));
      displacements.push_back(address - reinterpret_cast<std::uintptr_t>(loan.address));
    }
  } catch (const Error& error) {
    warn_of_copies(names_.name_of(names_.rank()), error);
    call_in(loan.id);
    displacements.clear();
  }
  return displacements;
}

/// No answer is awaited: unmapping waits for the borrower's GPU, which may be waiting for this rank.
void Lender::call_in(std::uint64_t id) const {
  const std::string message = transport::to_bytes(transport::Hello{.secret = secret_, .rank = names_.rank()}) +
                              transport::to_bytes(Loan{Loan::Kind::over, id});
  for (int rank = 0; rank < names_.size(); ++rank) {
    try {
      const transport::Deadline deadline = Clock::now() + 100ms;
      if (rank != names_.rank()) {
        transport::Socket::connect(borrowers_[rank], names_.name_of(rank), deadline).write(message, deadline);
      }
    } catch (const Error&) {
      continue;  // it has gone, and its mappings with it
    }
  }
}

void Lender::take_stock() {
  generation_ = HostAllocations::generation();
  std::vector<HostBuffer> before = std::exchange(on_host_, {});
  for (const auto& allocation : HostAllocations::all()) {
    const std::byte* begin = allocation->map.data();
    const auto known = std::ranges::lower_bound(before, begin, {}, &HostBuffer::begin);
    if (known != before.end() && known->allocation.lock() == allocation) {
      on_host_.push_back({begin, known->end, allocation, std::exchange(known->id, 0), std::move(known->displacements)});
    } else {
      on_host_.push_back({begin, begin + allocation->map.size(), allocation});
    }
  }
  for (const HostBuffer& freed : before) {
    if (freed.id != 0) call_in(freed.id);
  }
}

plan::Displacements Lender::find_on_host(const std::byte* data) {
  if (generation_ != HostAllocations::generation()) take_stock();
  const auto buffer = std::ranges::upper_bound(on_host_, data, {}, &HostBuffer::end);
  if (buffer == on_host_.end() || data < buffer->begin) return nullptr;
  if (const auto allocation = buffer->id == 0 ? buffer->allocation.lock() : nullptr) {
    buffer->id = ++last_id_;
    buffer->displacements =
        lend({Loan::Kind::host, buffer->id, Loan::this_process(), allocation->map.data()}, &allocation->file);
  }
  return buffer->displacements.empty() ? nullptr : buffer->displacements.data();
}

void Lender::register_on_gpu(const std::byte* data, std::size_t bytes) {
  if (gpu_ == nullptr) return;
  const hip::Runtime& runtime = *device_.value().runtime;
  const hip::DeviceScope scope{runtime, device_->number};
  const hip::OutsideCapture outside{runtime};
  Loan loan{.kind = Loan::Kind::gpu, .id = ++last_id_, .process = Loan::this_process(), .device = device_->number};
  try {
    void* base = nullptr;
    std::size_t whole = 0;
    runtime.check(runtime.mem_get_address_range(&base, &whole, const_cast<std::byte*>(data)), "find its allocation");
    loan.address = static_cast<std::byte*>(base);
    if (data + bytes > loan.address + whole) fail(ErrorCode::device, "it spans several allocations.");
  } catch (const Error& error) {
    return warn_of_copies(names_.name_of(names_.rank()), error);
  }
  static_cast<void>(runtime.tolerate(loan.exported = runtime.ipc_get_mem_handle(&loan.ipc, loan.address)));
  const std::vector<std::uint64_t> displacements = lend(loan, nullptr);
  if (displacements.empty()) return;
  const std::scoped_lock lock{mutex_};
  on_gpu_.push_back({data, bytes, loan.id, gpu_->keep(displacements)});
}

void Lender::deregister_on_gpu(const std::byte* data, std::size_t bytes) {
  const std::scoped_lock lock{mutex_};
  const auto buffer =
      std::ranges::find_if(on_gpu_, [&](const GpuBuffer& known) { return known.data == data && known.bytes == bytes; });
  if (buffer == on_gpu_.end()) return;
  call_in(buffer->id);
  gpu_->drop(buffer->displacements);
  on_gpu_.erase(buffer);
}

plan::Displacements Lender::of_gpu(const std::byte* data, std::size_t bytes) {
  const std::scoped_lock lock{mutex_};
  const auto buffer = std::ranges::find_if(
      on_gpu_, [&](const GpuBuffer& known) { return data >= known.data && data + bytes <= known.data + known.bytes; });
  return buffer != on_gpu_.end() ? buffer->displacements : nullptr;
}

}  // namespace weft::comm
