#include "moe/gpu/exchange.h"

#include <bit>
#include <utility>

#include "hip/background.h"
#include "moe/gpu/tables.h"

namespace weft::moe {
namespace {

using gpu::MoeKernel;
using Steps = gpu::GpuBackend::Steps;

enum class Cargo : std::uint8_t { envelopes, tokens, sums };

/// Some of a call's blocks, by their numbers.
struct Blocks {
  std::uint32_t first;
  std::uint32_t end;

  static Blocks of(const gpu::MoeLaunch& launch, Halves halves) {
    return {sends(halves) ? 0 : launch.senders, launch.senders + (receives(halves) ? launch.receivers : 0)};
  }
};

/// The launches of one half of a call, or of both. A trace shows them as one event.
class Sequence {
 public:
  Sequence(Steps& steps, const health::CallRecord& record, Halves halves, std::uint64_t bytes,
           std::uint32_t most_blocks)
      : steps_{steps}, most_blocks_{most_blocks} {
    if (steps.timings() == nullptr) return;
    const std::string_view path = halves == Halves::both ? "moe" : sends(halves) ? "moe_send" : "moe_receive";
    event_ = {.name = record.name(), .number = record.number, .algorithm = "direct", .path = path, .bytes = bytes};
  }

  /// `launch.call` is the common part of the kernel's argument.
  template <typename Launch>
  void run(MoeKernel kernel, Launch launch, Blocks blocks, bool is_last) {
    if (event_) timing_ = steps_.timings()->expect(*std::exchange(event_, {}), !is_last);
    launch.call.timing = is_last ? timing_.last : std::exchange(timing_.first, nullptr);
    launch.call.last_block = blocks.end - 1;
    launch.call.is_one_half = blocks.first != 0 || blocks.end == launch.call.senders ? 1 : 0;
    for (std::uint32_t first = blocks.first; first < blocks.end; first += most_blocks_) {
      launch.call.first_block = first;
      steps_.launcher.launch(kernel, std::min(most_blocks_, blocks.end - first), &launch);
    }
  }

 private:
  Steps& steps_;
  std::uint32_t most_blocks_;
  std::optional<observe::Event> event_;
  gpu::Timings::Slots timing_;
};

class GpuExchange final : public Exchange {
 public:
  GpuExchange(const SetUp& set_up, gpu::GpuBackend& backend, Inboxes inboxes, int most_blocks)
      : Exchange{set_up.shape},
        backend_{backend},
        inboxes_{std::move(inboxes)},
        tables_{set_up, inboxes_, backend},
        guests_{inboxes_.hosts.guests_of(set_up.shape.rank)},
        context_{backend.context()} {
    const int units = backend.device().compute_units;
    most_blocks_ = std::clamp<int>(units * 3 / 4, 1, gpu::moe_max_blocks);
    if (most_blocks > 0) most_blocks_ = std::min<std::uint32_t>(most_blocks_, most_blocks);
    most_receivers_ = std::max((units - 1) / 2, 1);
    // As for the FIFOs, the write-back is left out only where data and flag go to one GPU's uncached memory.
    if (!inboxes_.are_uncached || inboxes_.layout.relays()) {
      context_.fences = std::max(context_.fences, gpu::Fences::messages);
    }
  }

  GpuExchange(const GpuExchange&) = delete;
  GpuExchange& operator=(const GpuExchange&) = delete;
  /// Freeing an inbox waits only for its own GPU, and this rank's kernels may have yet to use those of others.
  ~GpuExchange() override {
    const hip::Runtime& runtime = *backend_.device().runtime;
    hip::in_background(runtime, backend_.device().number, [&runtime, held = std::move(inboxes_.memory)]() mutable {
      static_cast<void>(runtime.tolerate(hip::wait_for_device(runtime)));
      held.clear();
    });
  }

  [[nodiscard]] std::size_t handle_bytes() const override { return tables_.get().handle.bytes; }
  [[nodiscard]] std::size_t memory_bytes() const override {
    return tables_.bytes() + inboxes_.layout.bytes_of(inboxes_.hosts.local_rank_of(shape().rank));
  }

  void place(const Placement& placement) override {
    const hip::DeviceScope scope{*backend_.device().runtime, backend_.device().number};
    const hip::OutsideCapture outside{*backend_.device().runtime};
    tables_.place(placement);
  }

  void dispatch(const DispatchCall& call, Halves halves, void* stream) override {
    const gpu::MoeDispatchLaunch launch = launch_for(call);
    backend_.launch_steps(stream, spans_hosts() && halves == Halves::send, [&](Steps& steps) {
      Sequence sequence{steps, call.record, halves, call.tokens * call.record.bytes(), most_blocks_};
      if (spans_hosts() && sends(halves)) {
        gpu::MoeDispatchLaunch packing = launch;
        packing.call.crosses_hosts = 1;
        packing.indexers = 1;
        sequence.run(MoeKernel::dispatch, packing, {0, 1}, false);
        sequence.run(MoeKernel::dispatch, packing, {1, packing.call.senders}, false);
        steps.transfer(messages(call.signature, Cargo::envelopes));
        steps.transfer(messages(call.signature, Cargo::tokens));
      }
      sequence.run(MoeKernel::dispatch, launch, Blocks::of(launch.call, halves), true);
    });
  }

  void combine(const CombineCall& call, Halves halves, void* stream) override {
    gpu::MoeCombineLaunch launch = launch_for(call);
    backend_.launch_steps(stream, spans_hosts() && halves == Halves::send, [&](Steps& steps) {
      Sequence sequence{steps, call.record, halves, call.tokens * call.record.bytes(), most_blocks_};
      if (!spans_hosts()) return sequence.run(MoeKernel::combine, launch, Blocks::of(launch.call, halves), true);
      if (sends(halves)) {
        sequence.run(MoeKernel::combine, launch, Blocks::of(launch.call, Halves::both), !receives(halves));
        steps.transfer(messages(call.signature, Cargo::sums));
      }
      launch.call.crosses_hosts = 1;
      if (receives(halves)) sequence.run(MoeKernel::combine, launch, Blocks::of(launch.call, Halves::receive), true);
    });
  }

 private:
  [[nodiscard]] bool spans_hosts() const { return inboxes_.hosts.count() > 1; }

  /// `bytes` is a token's length on its way.
  template <typename Call>
  [[nodiscard]] gpu::MoeLaunch common_launch(const Call& call, std::uint32_t bytes, std::uint32_t senders) const {
    constexpr std::uint32_t least_chunk_bytes = 6 << 10;  // of which a flag's packet is 1%
    constexpr std::uint32_t most_chunk_shift = 3;
    return {.context = context_,
            .tables = tables_.get(),
            .handle = static_cast<const std::byte*>(call.handle),
            .signature = call.signature,
            .senders = senders,
            .receivers = std::clamp(most_blocks_ - std::min(most_blocks_, senders), 1U, most_receivers_),
            .tokens = static_cast<std::uint32_t>(call.tokens),
            .row_capacity = static_cast<std::uint32_t>(call.row_capacity),
            .stride = static_cast<std::uint32_t>(rounded_up(bytes, line_bytes)),
            .message_stride = static_cast<std::uint32_t>(rounded_up(bytes, 16)),
            .least_chunk_shift =
                std::min<std::uint32_t>(std::bit_width((least_chunk_bytes - 1) / bytes), most_chunk_shift)};
  }

  [[nodiscard]] gpu::MoeDispatchLaunch launch_for(const DispatchCall& call) const {
    const bool is_by_token = call.layout == MoeLayout::by_token;
    const std::uint32_t top_k = shape().top_k;
    const std::uint32_t trailer_words =
        (call.token_scale_bytes + 3) / 4 + top_k + (is_by_token || spans_hosts() ? top_k : 0) + (spans_hosts() ? 1 : 0);
    const std::uint32_t indexers = std::clamp(most_blocks_ / 8, 1U, tables_.get().served_count);
    // More senders only lengthen the queue in which flags wait, unless they have much to compute.
    const std::uint32_t eighths = call.quantizes() && call.tokens > gpu::moe_few_tokens ? 3 : 2;
    return {.call = common_launch(call, call.token_code_bytes + 4 * trailer_words,
                                  indexers + std::max(most_blocks_ * eighths / 8, 1U)),
            .indexers = indexers,
            .code_bytes = call.token_code_bytes,
            .scale_bytes = call.token_scale_bytes,
            .trailer_words = trailer_words,
            .quantization = call.quantizes() ? call.quantization : Quantization::none,
            .id_bytes = call.follows_handle ? 0 : static_cast<std::uint32_t>(size_of(call.id_type)),
            .layout = call.layout,
            .groups = is_by_token ? 1 : shape().slots,
            .alignment = static_cast<std::uint32_t>(call.alignment),
            .token_count = call.token_count,
            .input = static_cast<const std::byte*>(call.input),
            .input_scales = static_cast<const std::byte*>(call.input_scales),
            .ids = static_cast<const std::byte*>(call.expert_ids),
            .weights = reinterpret_cast<const std::byte*>(call.weights),
            .rows = static_cast<std::byte*>(call.rows),
            .row_scales = static_cast<std::byte*>(call.row_scales),
            .row_weights = call.row_weights,
            .row_slots = call.row_slots,
            .counts = call.counts,
            .offsets = call.offsets,
            .new_handle = call.follows_handle ? tables_.spare_handle() : static_cast<std::byte*>(call.handle)};
  }

  [[nodiscard]] gpu::MoeCombineLaunch launch_for(const CombineCall& call) const {
    return {.call = common_launch(call, shape().row_bytes() + (call.returns_values ? 4 * shape().top_k : 0),
                                  std::max(most_blocks_ / 2, 1U)),
            .returns_values = call.returns_values ? 1U : 0U,
            .rows = static_cast<const std::byte*>(call.rows),
            .row_weights = call.row_weights,
            .row_values = call.row_values,
            .output = static_cast<std::byte*>(call.output),
            .values = call.values};
  }

  /// The transfers with this rank's gateways and guests.
  [[nodiscard]] std::vector<plan::PeerTransfer> messages(std::uint32_t signature, Cargo cargo) const {
    const bool go_out = cargo != Cargo::sums;
    const bool are_envelopes = cargo == Cargo::envelopes;
    const gpu::MoeTables& tables = tables_.get();
    std::vector<plan::PeerTransfer> transfers;
    const auto add = [&](bool is_sent, int peer, std::size_t message) {
      std::byte* rows = tables.messages + message * tables.message_bytes;
      transfers.push_back({.sends = is_sent,
                           .peer = peer,
                           .data = are_envelopes ? rows - gpu::MoeEnvelope::sent_bytes : rows,
                           .bytes = are_envelopes ? gpu::MoeEnvelope::sent_bytes : tables.message_bytes - line_bytes,
                           .signature = signature,
                           .is_sized_on_gpu = true});
    };
    for (int host = 0; host < inboxes_.hosts.count(); ++host) {
      if (std::cmp_not_equal(host, tables.host)) add(go_out, inboxes_.hosts.gateway(shape().rank, host), host);
    }
    for (std::size_t guest = 0; guest < guests_.size(); ++guest) add(!go_out, guests_[guest], tables.hosts + guest);
    return transfers;
  }

  gpu::GpuBackend& backend_;
  Inboxes inboxes_;
  DeviceTables tables_;
  std::vector<int> guests_;
  gpu::Context context_;
  std::uint32_t most_blocks_ = 1;     ///< of a launch
  std::uint32_t most_receivers_ = 1;  ///< Only they wait, and they leave room for another such kernel.
};

}  // namespace

std::unique_ptr<Exchange> make_gpu_exchange(const SetUp& set_up, gpu::GpuBackend& backend, int most_blocks) {
  const hip::DeviceScope scope{*backend.device().runtime, backend.device().number};
  const hip::OutsideCapture outside{*backend.device().runtime};
  Inboxes inboxes = Inboxes::share(set_up, backend);
  std::unique_ptr<Exchange> exchange;
  set_up.all_gather([&] {
    exchange = std::make_unique<GpuExchange>(set_up, backend, std::move(inboxes), most_blocks);
    return "";
  });
  return exchange;
}

}  // namespace weft::moe
