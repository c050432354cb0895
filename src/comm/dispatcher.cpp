#include "comm/dispatcher.h"

#include "comm/supervision.h"
#include "hip/background.h"

namespace weft::comm {
namespace {

std::shared_ptr<bootstrap::BootstrapState> meet(const UniqueId& id, int rank, int size, const Settings& settings) {
  if (size < 1 || size > plan::max_ranks) {
    fail(ErrorCode::invalid_argument, "a communicator has from 1 to {} ranks, not {}.", plan::max_ranks, size);
  }
  if (rank < 0 || rank >= size) {
    fail(ErrorCode::invalid_argument, "rank {} is out of range: {} ranks go from 0 to {}.", rank, size, size - 1);
  }
  numerics_of(settings);  // so that a refusal comes before any other rank is involved
  const std::string& address = settings.rendezvous_address;
  const query::JoiningListing listing{bootstrap::digest(address.empty() ? transport::to_bytes(id) : address), rank,
                                      size};
  return std::make_shared<bootstrap::BootstrapState>(id, rank, size, settings);
}

void clear(backend::Submission& submission) {
  submission.collectives.clear();
  submission.transfers.clear();
  submission.own_transfers.clear();
}

}  // namespace

void refuse_inherited() {
  fail(ErrorCode::invalid_usage,
       "the communicator belongs to the process that this one was forked from. Make a new one here.");
}

Dispatcher::Dispatcher(const UniqueId& id, int rank, int size, int device_option, const Settings& settings)
    : Dispatcher{meet(id, rank, size, settings), device_option, settings} {}

Dispatcher::Dispatcher(const std::shared_ptr<bootstrap::BootstrapState>& state, int device_option,
                       const Settings& settings)
    : rank_{state->rank},
      size_{state->size()},
      numerics_{numerics_of(settings)},
      parts_{state, device_option, settings} {
  start_supervision(parts_);
  at_exit_.emplace([this] { leave(parts_); });
}

void Dispatcher::say_goodbye() noexcept {
  if (!at_exit_) return;
  at_exit_.reset();
  try {
    if (logs(LogLevel::info)) {
      log(LogLevel::info,
          text("{} sent these bytes to each rank: {}.", parts_.health.name_of(rank_), joined(bytes_sent())));
    }
    leave(parts_);
  } catch (const std::exception& error) {
    log(LogLevel::info, error.what());
  }
}

Dispatcher::~Dispatcher() {
  parts_.moe_guard->close();
  if (!is_drained_) {
    for (backend::Backend* each : parts_.backends) each->drain();
  }
  say_goodbye();
  // The networks' threads may still report while the back ends go.
  parts_.health.on_failure({});
}

void Dispatcher::destroy(std::shared_ptr<Dispatcher> rank) {
  rank->parts_.moe_guard->close();
  Parts& parts = rank->parts_;
  if (!parts.gpu) return;
  const hip::Device device = parts.device.value();
  parts.host->drain();
  const auto destroy_in_background = [&](std::shared_ptr<void> ticket) {
    hip::in_background(*device.runtime, device.number,
                       [last = std::move(rank), held = std::move(ticket)]() mutable { last.reset(); });
  };
  if (parts.health.failed()) {
    // Its kernels end as soon as they start, but they may be queued behind other work.
    rank->say_goodbye();
    destroy_in_background({});
  } else if (parts.gpu->order().may_be_replayed()) {
    parts.gpu->order().await_launches();
    rank->is_drained_ = rank->drain_gpu_briefly();
    // The goodbye must wait too, or peers would give up on a replay that is still queued here.
    if (!rank->is_drained_) destroy_in_background(os::hold_up_exit(std::chrono::seconds{30}));
  }
  rank.reset();
  hip::await_background(*device.runtime, device.number);
}

template <typename Byte>
bool Dispatcher::move_to_gpu(Byte*& pointer) const {
  std::byte* reached = gpu_address_of(pointer);
  if (reached == nullptr) return false;
  if (!parts_.gpu)
    fail(ErrorCode::invalid_usage, "rank {} gave a buffer in GPU memory, but {}", rank_, parts_.why_no_gpu);
  pointer = reached;
  return true;
}

void Dispatcher::place(Checked<plan::Call>& checked) const {
  plan::Call& call = checked.call;
  const std::string_view name = plan::name_of(call.request.collective);
  const bool has_both = call.input != nullptr && call.output != nullptr;
  const bool are_one = call.input == call.output;
  const bool on_gpu = call.output != nullptr ? move_to_gpu(call.output) : move_to_gpu(call.input);
  if (are_one) {
    call.input = call.output;
  } else if (has_both && move_to_gpu(call.input) != on_gpu) {
    fail(ErrorCode::invalid_argument,
         "{} on rank {}: the GPU can reach the {} but not the {}. Keep both in the same kind of memory.", name, rank_,
         on_gpu ? "output" : "input", on_gpu ? "input" : "output");
  }
  if (call.factor.on_gpu != nullptr && move_to_gpu(call.factor.on_gpu) != on_gpu) {
    fail(ErrorCode::invalid_argument, "{} on rank {}: the factor is not in the same kind of memory as the buffers.",
         name, rank_);
  }
  if (call.has_epilogue()) [[unlikely]]
    place_epilogue(call, on_gpu);
  checked.record.on_gpu = on_gpu;
}

void Dispatcher::place_epilogue(plan::Call& call, bool on_gpu) const {
  for_each_epilogue_buffer(call, [&](std::string_view buffer, auto& pointer) {
    if (move_to_gpu(pointer) == on_gpu) return;
    fail(ErrorCode::invalid_argument, "all_reduce on rank {}: the {} is not in the same kind of memory as the input.",
         rank_, buffer);
  });
}

void Dispatcher::require_gpu_memory() const {
  if (parts_.is_suspended)
    fail(ErrorCode::invalid_usage, "rank {} is suspended. Resume it before a call on the GPU.", rank_);
}

template <typename Call>
[[gnu::always_inline]] inline void Dispatcher::sign(Checked<Call>& checked) {
  if (checked.record.on_gpu) checked.record.captured = parts_.gpu->is_capturing(checked.call.stream);
  parts_.recorder.sign(checked.call, checked.record);
}

void Dispatcher::run(const Arguments& arguments) {
  const CallScope scope{parts_.in_call};
  Checked<plan::Call> checked = check_call(arguments, rank_, size_, numerics_);
  check();
  if (checked.call.block_bytes == 0) return;
  if (parts_.device || arguments.factor_on_gpu) place(checked);
  if (checked.record.on_gpu) require_gpu_memory();
  sign(checked);
  if (!checked.record.on_gpu) return parts_.host->run(checked);
  if (parts_.gpu->repeat(checked)) return;
  clear(for_gpu_);
  for_gpu_.collectives.push_back(checked);
  parts_.gpu->launch(for_gpu_);
}

void Dispatcher::add(Batch& batch, const Arguments& arguments) const {
  Checked<plan::Call> checked = check_call(arguments, rank_, size_, numerics_);
  if (checked.call.block_bytes == 0) return;
  place(checked);
  batch.collectives.push_back(checked);
}

void Dispatcher::add(Batch& batch, const TransferArguments& arguments) const {
  Checked<plan::PeerTransfer> checked = check_transfer(arguments, rank_, size_);
  if (checked.call.bytes == 0 && !arguments.tag) return;
  checked.record.on_gpu = checked.call.bytes > 0 && move_to_gpu(checked.call.data);
  if (checked.record.on_gpu && arguments.tag) {
    fail(ErrorCode::invalid_argument, "rank {} gave a tag for a buffer that the GPU can reach. Only the CPU has tags.",
         rank_);
  }
  batch.transfers.push_back(checked);
}

void Dispatcher::add_barrier(Batch& batch) {
  batch.collectives.push_back({{{}, &barrier_token_, &barrier_token_, 1, DataType::uint8, ReduceOp::max, true},
                               {.kind = health::CallRecord::Kind::barrier}});
}

/// Returns what is for the CPU.
backend::Submission Dispatcher::sign_and_launch(Batch& batch) {
  refuse_if_inherited();  // a group may have been open at the fork
  check();
  const auto is_on_gpu = [](const auto& checked) { return checked.record.on_gpu; };
  if (std::ranges::any_of(batch.collectives, is_on_gpu) || std::ranges::any_of(batch.transfers, is_on_gpu)) {
    require_gpu_memory();
  }
  backend::Submission for_cpu{.own_transfers = pair_own_transfers(batch, rank_, false)};
  clear(for_gpu_);
  for_gpu_.own_transfers = pair_own_transfers(batch, rank_, true);
  for (Checked<plan::Call>& checked : batch.collectives) {
    sign(checked);
    (checked.record.on_gpu ? for_gpu_ : for_cpu).collectives.push_back(checked);
  }
  for (Checked<plan::PeerTransfer>& checked : batch.transfers) {
    sign(checked);
    if (checked.call.peer != rank_) (checked.record.on_gpu ? for_gpu_ : for_cpu).transfers.push_back(checked.call);
  }
  if (parts_.gpu) parts_.gpu->launch(for_gpu_);
  return for_cpu;
}

backend::Submission Dispatcher::launch(Batch& batch) {
  const CallScope scope{parts_.in_call};
  return sign_and_launch(batch);
}

void Dispatcher::run(Batch& batch) {
  const CallScope scope{parts_.in_call};
  backend::Submission for_cpu = sign_and_launch(batch);
  parts_.host->launch(for_cpu);
}

double Dispatcher::simulated_us(const Batch& batch) const {
  refuse_if_inherited();
  double total = 0;
  for (const auto& [call, record] : batch.collectives) {
    total += record.on_gpu ? parts_.gpu->simulated_us(call) : parts_.host->simulated_us(call);
  }
  return total;
}

plan::Choice Dispatcher::choice_for(plan::Collective collective, std::size_t count, DataType type) const {
  // The check wants buffers, and reads none. No two that it accepts are large enough to overlap at these addresses.
  const auto address = [](std::uintptr_t quarter) { return std::bit_cast<void*>(quarter << 62); };
  const auto op = plan::reduces(collective) ? std::optional{ReduceOp::sum} : std::nullopt;
  const Arguments arguments{{collective}, address(1), address(2), std::max<std::size_t>(count, 1), type, op};
  const plan::Call call = check_call(arguments, rank_, size_, numerics_).call;
  return parts_.gpu ? parts_.gpu->choice_for(call) : parts_.host->choice_for(call);
}

bootstrap::Strings Dispatcher::gather_on_cpu(health::CallRecord::Kind kind, std::string_view own) {
  std::string all(own.size() * size_, '\0');
  Batch batch;
  batch.collectives.push_back({{{plan::Collective::all_gather},
                                reinterpret_cast<const std::byte*>(own.data()),
                                reinterpret_cast<std::byte*>(all.data()),
                                own.size(),
                                DataType::uint8},
                               {.kind = kind}});
  run(batch);
  bootstrap::Strings each;
  for (int rank = 0; rank < size_; ++rank) each.push_back(all.substr(rank * own.size(), own.size()));
  return each;
}

bootstrap::AllGather Dispatcher::all_gather_for(health::CallRecord::Kind kind) {
  return [this, kind](const std::function<std::string()>& produce) {
    const std::string own = bootstrap::outcome_of(produce);
    const bootstrap::Strings sizes = gather_on_cpu(kind, transport::to_bytes(own.size()));
    std::size_t longest = 0;
    for (const std::string& size : sizes) longest = std::max(longest, transport::from_bytes<std::size_t>(size));
    bootstrap::Strings outcomes = gather_on_cpu(kind, own + std::string(longest - own.size(), '\0'));
    for (int other = 0; other < size_; ++other)
      outcomes[other].resize(transport::from_bytes<std::size_t>(sizes[other]));
    bootstrap::value_or_throw(own);
    return bootstrap::values_or_throw(std::move(outcomes), health::CallRecord{.kind = kind}.name());
  };
}

void Dispatcher::drain() {
  parts_.host->drain();
  if (parts_.gpu) parts_.gpu->drain_unless([this] { return is_given_up_.load(); });
  if (parts_.gpu) parts_.gpu->check_graphs();
  check();
}

void Dispatcher::finish() {
  const CallScope scope{parts_.in_call};
  drain();
  parts_.health.forget_deaths();  // no call has needed those ranks
}

bool Dispatcher::drain_gpu_briefly() noexcept try {
  const auto give_up = transport::Clock::now() + std::chrono::milliseconds{250};
  return parts_.gpu->drain_unless([&] { return transport::Clock::now() > give_up; });
} catch (const std::exception& error) {
  log(LogLevel::info, error.what());
  return false;
}

void Dispatcher::end_calls() {
  using namespace std::chrono_literals;
  parts_.health.abort();
  is_given_up_ = true;
  while (parts_.in_call.load(std::memory_order_acquire)) std::this_thread::sleep_for(1ms);
  parts_.host->drain();
  // A kernel that is queued behind other work ends as soon as it starts, so there is no need to wait for that work.
  if (parts_.gpu) drain_gpu_briefly();
  for (backend::Backend* each : parts_.backends) each->hang_up();
}

void Dispatcher::abort() {
  parts_.health.abort();
  is_given_up_ = true;
  ++aborters_;
  const std::scoped_lock lock{aborting_};
  --aborters_;
  end_calls();
}

void Dispatcher::register_buffer(const void* data, std::size_t bytes) const {
  if (data == nullptr || bytes == 0) {
    fail(ErrorCode::invalid_argument, "rank {} cannot register a buffer that is null or empty.", rank_);
  }
  const std::byte* on_gpu = gpu_address_of(data);
  if (on_gpu == nullptr) {
    parts_.host->register_buffer(static_cast<const std::byte*>(data), bytes);
    held_addresses_.hold(static_cast<const std::byte*>(data), bytes);
  } else if (parts_.gpu) {
    parts_.gpu->register_buffer(on_gpu, bytes);
  }
}

/// The memory may have been freed already, and then HIP no longer knows where it was.
void Dispatcher::deregister_buffer(const void* data, std::size_t bytes) const {
  const auto* given = static_cast<const std::byte*>(data);
  const std::byte* on_gpu = gpu_address_of(data);
  if (parts_.gpu) parts_.gpu->deregister_buffer(on_gpu != nullptr ? on_gpu : given, bytes);
  parts_.host->deregister_buffer(given, bytes);
  held_addresses_.release(given, bytes);
}

std::vector<std::uint64_t> Dispatcher::bytes_sent() const {
  std::vector<std::uint64_t> totals(size_);
  for (const backend::Backend* each : parts_.backends) each->add_bytes_sent(totals);
  return totals;
}

}  // namespace weft::comm
