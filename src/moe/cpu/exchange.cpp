#include "moe/cpu/exchange.h"

#include "moe/cpu/combine.h"
#include "moe/cpu/dispatch.h"

namespace weft::moe::cpu {
namespace {

/// All that a meeting in the background uses. It shares them, since the Moe may be destroyed between a call's halves.
struct Steps {
  Steps(const SetUp& set_up, host::HostBackend& backend)
      : station{set_up, backend}, dispatch{station}, combine{station}, links{backend.links()} {}

  /// On one host a rank posts in its send half. Otherwise it posts here, so that its posts keep the calls' order.
  void meet(bool is_dispatch) {
    station.health.throw_if_failed();
    const auto waited_before = links.waited();
    if (station.crossing && is_dispatch) dispatch.cross();
    if (station.crossing) station.mailboxes.post();
    station.mailboxes.await_neighbours();
    if (station.crossing) is_dispatch ? dispatch.count_forwarded() : combine.cross();
    station.mailboxes.publish_counts();
    waited = links.waited() - waited_before;
  }

  Station station;
  Dispatch dispatch;
  Combine combine;
  const transport::Links& links;
  std::chrono::nanoseconds waited{};  ///< in the last meeting
};

class CpuExchange final : public Exchange {
 public:
  CpuExchange(const SetUp& set_up, host::HostBackend& backend)
      : Exchange{set_up.shape},
        backend_{backend},
        recorder_{set_up.recorder},
        steps_{std::make_shared<Steps>(set_up, backend)},
        station_{steps_->station} {}

  [[nodiscard]] std::size_t handle_bytes() const override { return station_.handles.bytes; }
  [[nodiscard]] std::size_t memory_bytes() const override {
    return station_.mailboxes.memory_bytes() + (station_.crossing ? station_.crossing->memory_bytes() : 0) +
           steps_->combine.memory_bytes();
  }

  void place(const Placement& placement) override { steps_->dispatch.place(placement); }
  void dispatch(const DispatchCall& call, Halves halves, void* /*stream*/) override {
    run(steps_->dispatch, call, halves);
  }
  void combine(const CombineCall& call, Halves halves, void* /*stream*/) override {
    run(steps_->combine, call, halves);
  }

 private:
  using Clock = observe::Event::Clock;

  template <typename Step, typename Call>
  void run(Step& step, const Call& call, Halves halves) {
    constexpr bool is_dispatch = std::is_same_v<Step, Dispatch>;
    if (sends(halves)) {
      backend_.drain_calls();
      station_.health.throw_if_failed();  // one of those may have left the input unwritten
      if (recorder_.times_calls()) start_ = Clock::now();
      station_.mailboxes.start_call();
      step.send(call);
      if (!station_.crossing) {
        station_.mailboxes.post();
      } else if (!receives(halves)) {
        meeting_ = backend_.start_task([steps = steps_] { steps->meet(is_dispatch); });
      }
    }
    if (!receives(halves)) return;
    if (meeting_.valid()) {
      std::exchange(meeting_, {}).get();
    } else {
      backend_.drain();
      steps_->meet(is_dispatch);
    }
    step.receive(call);
    if (recorder_.times_calls()) report_end(call.record);
  }

  /// The event lasts from the start of the send half to the end of the receive half.
  void report_end(const health::CallRecord& record) const {
    recorder_.on_end({.name = record.name(),
                      .number = record.number,
                      .algorithm = station_.crossing ? "gateways" : "direct",
                      .path = "mailboxes",
                      .bytes = station_.own_box().label().tokens * record.bytes(),
                      .start = start_,
                      .length = std::max<std::chrono::nanoseconds>(Clock::now() - start_, {}),
                      .waited = steps_->waited});
  }

  host::HostBackend& backend_;
  const observe::Recorder& recorder_;
  std::shared_ptr<Steps> steps_;
  Station& station_;
  std::shared_future<void> meeting_;  ///< between the halves of a call that crosses hosts
  Clock::time_point start_;
};

}  // namespace
}  // namespace weft::moe::cpu

namespace weft::moe {

std::unique_ptr<Exchange> make_cpu_exchange(const SetUp& set_up, host::HostBackend& backend) {
  return std::make_unique<cpu::CpuExchange>(set_up, backend);
}

}  // namespace weft::moe
