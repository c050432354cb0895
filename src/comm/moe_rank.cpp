#include "comm/moe_rank.h"

#include "moe/cpu/exchange.h"
#include "moe/gpu/exchange.h"

namespace weft::comm {
namespace {

using bootstrap::Strings;
using moe::Halves;
constexpr auto set_up_kind = health::CallRecord::Kind::moe_set_up;

/// The first rank whose answer is not that of rank 0.
std::optional<int> find_dissent(const Strings& answers) {
  const auto other = std::ranges::find_if(answers, [&](const std::string& each) { return each != answers.front(); });
  return other != answers.end() ? std::optional{static_cast<int>(other - answers.begin())} : std::nullopt;
}

moe::Shape agree_on_shape(const Dispatcher& rank, const MoeOptions& options, const bootstrap::AllGather& all_gather) {
  const Parts& parts = rank.parts();
  moe::Shape shape{};
  const Strings shapes = all_gather([&] {
    shape = moe::Shape::of(options, rank.rank(), rank.size(), options.on_gpu.value_or(parts.gpu != nullptr));
    if (shape.on_gpu && !parts.gpu)
      fail(ErrorCode::invalid_usage, "a Moe is to be on the GPU, but {}", parts.why_no_gpu);
    return shape.describe();
  });
  if (const auto other = find_dissent(shapes)) {
    fail(ErrorCode::invalid_usage, "ranks disagree about a Moe: rank 0 has {}, but rank {} has {}.", shapes.front(),
         *other, shapes[*other]);
  }
  return shape;
}

/// The settings may send even a host's own data over the network.
moe::Hosts agree_on_hosts(const Parts& parts, const bootstrap::AllGather& all_gather) {
  return moe::Hosts{parts.hosts}.without_sharing(
      all_gather([&] { return std::ranges::count(parts.neighbours, -1) > 0 ? "apart" : ""; }));
}

void run(moe::Exchange& exchange, const moe::DispatchCall& call, Halves halves, void* stream) {
  exchange.dispatch(call, halves, stream);
}
void run(moe::Exchange& exchange, const moe::CombineCall& call, Halves halves, void* stream) {
  exchange.combine(call, halves, stream);
}

}  // namespace

MoeRank::MoeRank(Dispatcher& rank, const MoeOptions& options) : rank_{rank}, guard_{rank.parts().moe_guard} {
  rank.run_abortable([&] {
    Parts& parts = rank.parts();
    const bootstrap::AllGather all_gather = rank.all_gather_for(set_up_kind);
    const moe::SetUp set_up{agree_on_shape(rank, options, all_gather),
                            static_cast<int>(parts.exchanges.size()),
                            agree_on_hosts(parts, all_gather),
                            all_gather,
                            *parts.state,
                            parts.health,
                            parts.recorder};
    std::unique_ptr exchange = set_up.shape.on_gpu ? moe::make_gpu_exchange(set_up, *parts.gpu, parts.most_blocks)
                                                   : moe::make_cpu_exchange(set_up, *parts.host);
    all_gather([&] {
      exchange->place(moe::Placement{set_up.shape});
      return "";
    });
    checker_ = {set_up.shape, set_up.number, exchange->handle_bytes(), parts.device ? &*parts.device : nullptr};
    const std::scoped_lock lock{guard_->mutex};
    exchange_ = parts.exchanges.emplace_back(std::move(exchange)).get();
  });
}

MoeRank::~MoeRank() {
  if (origin_.is_inherited()) return;
  const std::scoped_lock lock{guard_->mutex};
  if (!guard_->is_closed) rank_.parts().exchanges[checker_.number].reset();
}

moe::Exchange& MoeRank::exchange() const {
  if (origin_.is_inherited()) refuse_inherited();
  if (guard_->is_closed) fail(ErrorCode::invalid_usage, "the Moe's communicator has been destroyed.");
  return *exchange_;
}

void MoeRank::require_no_open_call(std::string_view function) const {
  if (std::holds_alternative<std::monostate>(open_)) return;
  fail(ErrorCode::invalid_argument, "{} on rank {}: the Moe's last call still lacks its {}_receive.", function,
       rank_.rank(), std::holds_alternative<moe::DispatchCall>(open_) ? "dispatch" : "combine");
}

void MoeRank::place(std::span<const int> experts_by_slot) {
  moe::Exchange& own = exchange();
  rank_.run_abortable([&] {
    const bootstrap::AllGather all_gather = rank_.all_gather_for(set_up_kind);
    std::optional<moe::Placement> placement;
    const Strings digests = all_gather([&] {
      require_no_open_call("place");
      placement.emplace(own.shape(), experts_by_slot);
      return text("{} {}", checker_.number, bootstrap::digest(joined(experts_by_slot)));
    });
    if (const auto other = find_dissent(digests)) {
      fail(ErrorCode::invalid_argument, "place: ranks 0 and {} gave different tables. The old one stays.", *other);
    }
    rank_.drain();
    try {
      own.place(placement.value());
    } catch (const Error& error) {
      rank_.parts().health.report(error);  // the other ranks have the new table
      throw;
    }
  });
}

template <typename Arguments>
void MoeRank::start_call(std::string_view function, const Arguments& given, Halves halves, void* stream) {
  moe::Exchange& own = exchange();
  const CallScope scope{rank_.parts().in_call};
  rank_.check();
  require_no_open_call(function);
  auto call = checker_.check(given);
  if (call.record.on_gpu) {
    rank_.require_gpu_memory();
    call.record.captured = rank_.parts().gpu->is_capturing(stream);
  }
  call.signature = rank_.parts().recorder.sign(call.record);
  run(own, call, halves, stream);
  if (halves == Halves::send) open_ = call;
}

template <typename Call>
void MoeRank::finish_call(std::string_view function, void* stream) {
  moe::Exchange& own = exchange();
  const CallScope scope{rank_.parts().in_call};
  rank_.check();
  if (!std::holds_alternative<Call>(open_)) {
    fail(ErrorCode::invalid_argument, "{0}_receive on rank {1}: no {0}_send has come before it.", function,
         rank_.rank());
  }
  const Call& call = std::get<Call>(open_);
  if (call.record.on_gpu) {
    rank_.require_gpu_memory();
    if (rank_.parts().gpu->is_capturing(stream) != call.record.captured) {
      fail(ErrorCode::invalid_argument, "{}_receive on rank {}: both halves must be captured, or neither.", function,
           rank_.rank());
    }
  }
  run(own, call, Halves::receive, stream);
  open_ = {};
}

void MoeRank::start(const MoeDispatch& given, Halves halves, void* stream) {
  start_call("dispatch", given, halves, stream);
}
void MoeRank::start(const MoeCombine& given, Halves halves, void* stream) {
  start_call("combine", given, halves, stream);
}
void MoeRank::finish_dispatch(void* stream) { finish_call<moe::DispatchCall>("dispatch", stream); }
void MoeRank::finish_combine(void* stream) { finish_call<moe::CombineCall>("combine", stream); }

}  // namespace weft::comm
