#include "weft/communicator.h"

#include "bootstrap/split.h"
#include "comm/group.h"
#include "comm/regroup.h"
#include "comm/suspension.h"
#include "health/shrink.h"

namespace weft {
namespace {

using plan::Collective;

Settings read_settings(const CommunicatorOptions& options = {}) {
  Settings settings = Settings::from_environment();
  if (options.deterministic) settings.set("WEFT_DETERMINISTIC", *options.deterministic ? "1" : "0");
  if (options.compression) {
    const auto index = static_cast<std::size_t>(*options.compression);
    settings.set("WEFT_COMPRESS", index < plan::compression_names.size() ? plan::compression_names[index] : "?");
  }
  if (options.timeout_s) settings.set("WEFT_TIMEOUT", text("{}", *options.timeout_s));
  if (options.max_blocks) settings.set("NCCL_MAX_CTAS", text("{}", *options.max_blocks));
  if (options.copy_engines) settings.set("WEFT_COPY_ENGINES", *options.copy_engines ? "1" : "0");
  settings.follow_batch_invariant_mode();
  set_log_level(settings.log_level);
  set_log_file(settings.log_file);
  return settings;
}

/// For what a forked child may do too.
comm::Dispatcher& present(comm::Dispatcher* rank) {
  if (rank == nullptr) fail(ErrorCode::invalid_usage, "the communicator has been moved from.");
  return *rank;
}

comm::Dispatcher& alive(comm::Dispatcher* rank) {
  present(rank).refuse_if_inherited();
  return *rank;
}

}  // namespace

class __attribute__((visibility("hidden"))) Request::Impl {
 public:
  /// Ends a group, and leaves its work on the CPU running if there is a request to tell of its end.
  static void end(comm::Group& group, Request* request) {
    if (request == nullptr) {
      group.end();
      return;
    }
    *request = {};
    request->impl_ = std::make_unique<Impl>();
    group.end(&request->impl_->parts);
  }

  std::vector<std::shared_future<void>> parts;
  os::Origin origin;  ///< a forked child has no thread that would end the parts
};

class __attribute__((visibility("hidden"))) Communicator::Impl : public comm::Dispatcher {
 public:
  Impl(const UniqueId& id, int rank, int size, const CommunicatorOptions& given, const Settings& settings)
      : Dispatcher{id, rank, size, given.device, settings}, options_{given} {}
  Impl(const std::shared_ptr<bootstrap::BootstrapState>& state, const CommunicatorOptions& given,
       const Settings& settings)
      : Dispatcher{state, given.device, settings}, options_{given} {}

  static void destroy(std::unique_ptr<Impl> rank) {
    if (!rank) return;
    if (comm::Group::is_open()) comm::Group::of_this_thread().forget(*rank);
    if (rank->is_inherited()) return static_cast<void>(rank.release());  // NOLINT(bugprone-unused-return-value)
    Dispatcher::destroy(std::move(rank));
  }

  /// The rank's place in another communicator, which `make` starts with that one's options and settings.
  template <typename Make>
  static std::unique_ptr<Impl> regroup(Impl* whole, const std::optional<CommunicatorOptions>& given,
                                       const std::stop_token& stop, Calls calls, const Make& make) {
    const os::Cancellation cancellation{[&] { return stop.stop_requested(); }};
    return alive(whole).run_abortable([&] {
      std::optional<comm::AbortByShrink> abort;
      if (calls == Calls::abort) abort.emplace(*whole);
      const auto& device = whole->device();
      CommunicatorOptions options = given.value_or(whole->options_);
      options.device = device ? device->number : CommunicatorOptions::no_device;
      Settings settings = read_settings(options);
      comm::numerics_of(settings);  // so that a refusal comes before any other rank is involved
      settings.pretended_gpu = whole->parts().pretended_gpu;
      return make(options, settings);
    });
  }

  /// Null for a rank without a colour.
  static std::unique_ptr<Impl> split(Impl* whole, std::optional<int> colour, int key,
                                     const std::optional<CommunicatorOptions>& given, const std::stop_token& stop) {
    return regroup(whole, given, stop, Calls::go_on, [&](const CommunicatorOptions& options, const Settings& settings) {
      const auto gather = [&](std::string_view own) {
        return whole->gather_on_cpu(health::CallRecord::Kind::split, own);
      };
      const std::shared_ptr state = bootstrap::agree_on_split(*whole->parts().state, gather, colour, key, settings);
      return state ? std::make_unique<Impl>(state, options, settings) : nullptr;
    });
  }

  /// Without a list, it leaves out the lost ranks.
  static std::unique_ptr<Impl> shrink(Impl* whole, const std::optional<std::vector<int>>& excluded,
                                      const std::optional<CommunicatorOptions>& given, const std::stop_token& stop,
                                      Calls calls) {
    if (excluded) comm::check_excluded(alive(whole), *excluded);
    return regroup(whole, given, stop, calls, [&](const CommunicatorOptions& options, const Settings& settings) {
      // A GPU that is left out may be faulty.
      if (const auto& device = whole->device()) {
        for (const auto& pool : comm::RelayPool::on(*device)) pool->withdraw();
      }
      std::unique_ptr<Impl> rest;
      const health::Successor successor{
          .start = [&](const auto& state) { rest = std::make_unique<Impl>(state, options, settings); },
          .discard = [&] { destroy(std::move(rest)); }};
      health::shrink(whole->parts().monitor, excluded, settings, successor, whole->lost_ranks_);
      return rest;
    });
  }

  [[nodiscard]] const std::vector<int>& lost_ranks() const { return lost_ranks_; }

  /// A call outside a group is a group of its own. One that is refused adds nothing.
  template <typename Add>
  static void submit(comm::Dispatcher* rank, const CallOptions& options, const Add& add) {
    comm::Group& group = comm::Group::of_this_thread();
    if (comm::Group::is_open() && options.request != nullptr) {
      fail(ErrorCode::invalid_argument, "a call in a group cannot have a request. Give it to group_end.");
    }
    comm::Batch added;
    add(alive(rank), added);
    comm::Group::start();
    group.batch_of(*rank).append(added);
    Request::Impl::end(group, options.request);
  }

  [[gnu::always_inline]] static void submit(comm::Dispatcher* rank, plan::PlanRequest request, const void* input,
                                            void* output, std::size_t count, DataType type, std::optional<ReduceOp> op,
                                            const CallOptions& options, const comm::Epilogue* epilogue = nullptr) {
    comm::Arguments arguments{
        request, input, output, count, type, op, options.stream, options.factor, options.factor_on_gpu};
    if (options.compression) arguments.compression = options.compression;
    arguments.epilogue = epilogue;
    if (options.request == nullptr && !comm::Group::is_open()) [[likely]] {
      alive(rank).run(arguments);
    } else {
      defer(rank, arguments, options);
    }
  }

 private:
  [[gnu::noinline]] static void defer(comm::Dispatcher* rank, const comm::Arguments& arguments,
                                      const CallOptions& options) {
    submit(rank, options, [&](const comm::Dispatcher& own, comm::Batch& batch) { own.add(batch, arguments); });
  }

  CommunicatorOptions options_;
  std::vector<int> lost_ranks_;
};

Request::Request() = default;
Request::Request(Request&& other) noexcept = default;

Request& Request::operator=(Request&& other) noexcept {
  const Request old{std::move(*this)};
  impl_ = std::move(other.impl_);
  return *this;
}

Request::~Request() {
  if (impl_ && impl_->origin.is_inherited()) return;
  for (std::size_t part = 0; impl_ && part < impl_->parts.size(); ++part) impl_->parts[part].wait();
}

bool Request::is_done() const {
  return !impl_ || impl_->origin.is_inherited() || std::ranges::all_of(impl_->parts, [](const auto& part) {
    return part.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
  });
}

void Request::wait() const {
  if (!impl_) return;
  if (impl_->origin.is_inherited()) comm::refuse_inherited();
  for (const auto& part : impl_->parts) part.wait();
  for (const auto& part : impl_->parts) part.get();
}

void group_start() { comm::Group::start(); }
void group_end(Request* request) { Request::Impl::end(comm::Group::of_this_thread(), request); }
double group_simulate_end() { return comm::Group::of_this_thread().simulate_end(); }

UniqueId UniqueId::create() { return bootstrap::create_unique_id(read_settings()); }

Communicator::Communicator(const UniqueId& id, int rank, int size, const CommunicatorOptions& options)
    : Communicator{id, rank, size, options, {}} {}

Communicator::Communicator(const UniqueId& id, int rank, int size, const CommunicatorOptions& options,
                           const std::stop_token& stop) {
  const os::Cancellation cancellation{[&] { return stop.stop_requested(); }};
  impl_ = std::make_unique<Impl>(id, rank, size, options, read_settings(options));
}

Communicator::Communicator(Communicator&& other) noexcept = default;

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Impl::destroy(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Communicator::~Communicator() { Impl::destroy(std::move(impl_)); }

std::optional<Communicator> Communicator::split(int colour, int key,
                                                const std::optional<CommunicatorOptions>& options) {
  return split(colour >= 0 ? std::optional{colour} : std::nullopt, key, options, {});
}

std::optional<Communicator> Communicator::split(std::optional<int> colour, int key,
                                                const std::optional<CommunicatorOptions>& options,
                                                const std::stop_token& stop) {
  Communicator part;
  part.impl_ = Impl::split(impl_.get(), colour, key, options, stop);
  return part.impl_ ? std::optional{std::move(part)} : std::nullopt;
}

Communicator Communicator::shrink(std::span<const int> excluded, const std::optional<CommunicatorOptions>& options) {
  return shrink(excluded, options, {}, Calls::go_on);
}

Communicator Communicator::shrink(std::span<const int> excluded, const std::optional<CommunicatorOptions>& options,
                                  const std::stop_token& stop, Calls calls) {
  Communicator rest;
  rest.impl_ = Impl::shrink(impl_.get(), std::vector(excluded.begin(), excluded.end()), options, stop, calls);
  return rest;
}

Communicator Communicator::shrink_to_survivors(const std::optional<CommunicatorOptions>& options,
                                               const std::stop_token& stop, Calls calls) {
  Communicator rest;
  rest.impl_ = Impl::shrink(impl_.get(), std::nullopt, options, stop, calls);
  return rest;
}

std::vector<int> Communicator::lost_ranks() const {
  alive(impl_.get());
  return impl_->lost_ranks();
}

Communicator::Communicator() = default;

int Communicator::rank() const { return present(impl_.get()).rank(); }
int Communicator::size() const { return present(impl_.get()).size(); }

int Communicator::host_of(int other) const {
  if (other < 0 || other >= size()) {
    fail(ErrorCode::invalid_argument, "there is no rank {}: ranks go from 0 to {}.", other, size() - 1);
  }
  return impl_->parts().hosts[other];
}

int Communicator::device() const {
  const auto& device = present(impl_.get()).device();
  return device ? device->number : CommunicatorOptions::no_device;
}

bool Communicator::has_fnuz_float8() const {
  const auto& device = present(impl_.get()).device();
  return device && device->is_gfx942;
}

PlanSummary Communicator::plan_summary(std::string_view collective, std::size_t count, DataType type) {
  const plan::Choice choice = alive(impl_.get()).choice_for(plan::parse_collective(collective), count, type);
  return {choice.algorithm->name, choice.protocol == plan::Protocol::ll, static_cast<int>(choice.channels)};
}

void Communicator::all_reduce(const void* input, void* output, std::size_t count, DataType type, ReduceOp op,
                              const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::all_reduce}, input, output, count, type, op, options);
}

void Communicator::all_reduce_with_bias(const void* input, void* output, const void* bias, std::size_t count,
                                        DataType type, ReduceOp op, const CallOptions& options) {
  const comm::Epilogue epilogue{.bias = bias};
  Impl::submit(impl_.get(), {Collective::all_reduce}, input, output, count, type, op, options, &epilogue);
}

void Communicator::all_reduce_rms_norm(const void* input, void* output, std::size_t tokens, std::size_t hidden,
                                       DataType type, const RmsNorm& norm, const CallOptions& options) {
  const comm::Epilogue epilogue{.norm = &norm, .hidden = hidden};
  std::size_t count = 0;
  if (__builtin_mul_overflow(tokens, hidden, &count)) count = SIZE_MAX;
  CallOptions exact = options;
  exact.compression = Compression::none;
  Impl::submit(impl_.get(), {Collective::all_reduce}, input, output, count, type, ReduceOp::sum, exact, &epilogue);
}

void Communicator::all_to_all(const void* input, void* output, std::size_t count, DataType type,
                              const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::all_to_all}, input, output, count, type, std::nullopt, options);
}

void Communicator::all_gather(const void* input, void* output, std::size_t count, DataType type,
                              const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::all_gather}, input, output, count, type, std::nullopt, options);
}

void Communicator::reduce_scatter(const void* input, void* output, std::size_t count, DataType type, ReduceOp op,
                                  const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::reduce_scatter}, input, output, count, type, op, options);
}

void Communicator::broadcast(const void* input, void* output, std::size_t count, DataType type, int root,
                             const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::broadcast, root}, input, output, count, type, std::nullopt, options);
}

void Communicator::reduce(const void* input, void* output, std::size_t count, DataType type, ReduceOp op, int root,
                          const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::reduce, root}, input, output, count, type, op, options);
}

void Communicator::gather(const void* input, void* output, std::size_t count, DataType type, int root,
                          const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::gather, root}, input, output, count, type, std::nullopt, options);
}

void Communicator::scatter(const void* input, void* output, std::size_t count, DataType type, int root,
                           const CallOptions& options) {
  Impl::submit(impl_.get(), {Collective::scatter, root}, input, output, count, type, std::nullopt, options);
}

void Communicator::send(const void* input, std::size_t count, DataType type, int peer, const CallOptions& options) {
  Impl::submit(impl_.get(), options, [&](const comm::Dispatcher& own, comm::Batch& batch) {
    own.add(batch, comm::TransferArguments{true, peer, input, 0, count, type, options.stream});
  });
}

void Communicator::receive(void* output, std::size_t count, DataType type, int peer, const CallOptions& options) {
  Impl::submit(impl_.get(), options, [&](const comm::Dispatcher& own, comm::Batch& batch) {
    own.add(batch, comm::TransferArguments{false, peer, output, 0, count, type, options.stream});
  });
}

void Communicator::send_tagged(const void* input, std::size_t count, DataType type, int peer, int tag,
                               const CallOptions& options) {
  Impl::submit(impl_.get(), options, [&](const comm::Dispatcher& own, comm::Batch& batch) {
    own.add(batch, comm::TransferArguments{true, peer, input, 0, count, type, nullptr, tag});
  });
}

void Communicator::receive_tagged(void* output, std::size_t count, DataType type, int peer, int tag, int* sender,
                                  const CallOptions& options) {
  static_assert(any_rank == plan::any_rank);
  Impl::submit(impl_.get(), options, [&](const comm::Dispatcher& own, comm::Batch& batch) {
    own.add(batch, comm::TransferArguments{false, peer, output, 0, count, type, nullptr, tag, sender});
  });
}

void Communicator::all_to_all_v(const void* input, const std::size_t* input_counts, const std::size_t* input_offsets,
                                void* output, const std::size_t* output_counts, const std::size_t* output_offsets,
                                DataType type, const CallOptions& options) {
  if (input_counts == nullptr || input_offsets == nullptr || output_counts == nullptr || output_offsets == nullptr) {
    fail(ErrorCode::invalid_argument, "all_to_all_v on rank {}: a list of counts or offsets is null.", rank());
  }
  Impl::submit(impl_.get(), options, [&](const comm::Dispatcher& own, comm::Batch& batch) {
    for (int peer = 0; peer < own.size(); ++peer) {
      own.add(batch, comm::TransferArguments{true, peer, input, input_offsets[peer], input_counts[peer], type,
                                             options.stream});
      own.add(batch, comm::TransferArguments{false, peer, output, output_offsets[peer], output_counts[peer], type,
                                             options.stream});
    }
  });
}

void Communicator::barrier(const CallOptions& options) {
  Impl::submit(impl_.get(), options, [](comm::Dispatcher& own, comm::Batch& batch) { own.add_barrier(batch); });
}

void Communicator::register_buffer(const void* data, std::size_t bytes) {
  alive(impl_.get()).register_buffer(data, bytes);
}
void Communicator::deregister_buffer(const void* data, std::size_t bytes) {
  if (!present(impl_.get()).is_inherited()) impl_->deregister_buffer(data, bytes);
}

void Communicator::suspend() {
  alive(impl_.get()).run_abortable([&] { comm::suspend(*impl_); });
}
void Communicator::resume() {
  alive(impl_.get()).run_abortable([&] { comm::resume(*impl_); });
}
MemoryUse Communicator::memory_use() const { return comm::memory_use(alive(impl_.get()).parts()); }

void Communicator::finish() {
  if (!present(impl_.get()).is_inherited()) impl_->finish();
}

void Communicator::check() const {
  if (const auto& gpu = alive(impl_.get()).parts().gpu) gpu->check_graphs();
  impl_->check();
  if (const auto death = impl_->parts().health.death()) throw Error{*death};
}

void Communicator::set_timeout(double seconds) {
  if (!(seconds >= 0)) fail(ErrorCode::invalid_argument, "a timeout cannot be {} seconds.", seconds);
  alive(impl_.get()).parts().monitor.set_timeout(std::chrono::duration<double>{seconds});
}

comm::Dispatcher& CommunicatorAccess::dispatcher_of(Communicator& communicator) {
  return alive(communicator.impl_.get());
}

void Communicator::set_name(std::string_view name) { alive(impl_.get()).parts().listing.value().set_name(name); }

void Communicator::abort() {
  if (!present(impl_.get()).is_inherited()) impl_->abort();
}

}  // namespace weft
