#include "gpu/backend.h"

#include <algorithm>
#include <future>

#include "diag/fail.h"
#include "gpu/paths/direct_kernel.h"
#include "gpu/transfer_batches.h"
#include "hip/background.h"

namespace weft::gpu {
namespace {

using plan::Path;

/// hipStreamLegacy is the null stream by another name, which some of HIP's functions take for a pointer.
hip::Stream stream_of(void* handle) {
  return reinterpret_cast<std::uintptr_t>(handle) == 1 ? nullptr : static_cast<hip::Stream>(handle);
}

}  // namespace

GpuBackend::GpuBackend(const hip::Device& device, std::unique_ptr<plan::Planner> own_planner,
                       std::vector<int> local_rank_of, transport::Health& health, const observe::Recorder& recorder,
                       memory::Exporter* exporter, RelayedSlots relayed)
    : Backend{std::move(own_planner), health, "GPU"},
      device_{device},
      runtime_{*device.runtime},
      layout_{planner().layout()},
      local_rank_of_{std::move(local_rank_of)},
      health_{health} {
  if ((layout_.slots != short_fifo_slots && layout_.slots != max_slots) || layout_.slots < 2 * layout_.lag) {
    fail(ErrorCode::internal, "the kernels cannot run this engine's pipelines.");
  }
  const hip::DeviceScope scope{runtime_, device.number};
  const hip::OutsideCapture outside{runtime_};
  kernels_ = load_kernels(runtime_, device.number);
  order_ = std::make_unique<StreamOrder>(runtime_);
  signals_ = std::make_unique<HostSignals>(runtime_, health);
  if (recorder.times_calls()) timings_ = std::make_unique<Timings>(device, recorder);
  const Tickets none{};
  tickets_ = hip::allocate(runtime_, sizeof none, hip::malloc_default);
  hip::copy(runtime_, tickets_.get(), &none, sizeof none, hip::copy_stream(runtime_));
  context_ = {reinterpret_cast<Tickets*>(tickets_.get()),
              &signals_->status(),
              static_cast<std::uint32_t>(ranks()),
              layout_.channels,
              layout_.simple_channels(),
              static_cast<std::uint16_t>(layout_.slots),
              Fences::all};

  const plan::TransferRoutes routes = transfer_routes(layout_.transfer_channels);
  FifoLayout fifo_layout{layout_, std::ranges::max(local_rank_of_) + 1, routes, relayed.by_relay.size()};
  fifos_ = std::make_unique<Fifos>(device, std::move(fifo_layout), local_rank_of_[rank()], std::move(relayed));
  programs_ =
      std::make_unique<ProgramStore>(runtime_, planner().graph(), layout_, &signals_->gone(0),
                                     [this](plan::Rank peer, plan::Way way) { return fifos_by_channel(peer, way); });
  if (exporter != nullptr) {
    registry_ = std::make_unique<memory::GpuRegistry>(
        device, *exporter, health,
        memory::GpuRegistry::Tables{[this](const auto& table) { return programs_->keep(table); },
                                    [this](plan::Displacements table) { programs_->drop(table); }});
  }
  if (planner().optional_paths().copy_engines && !layout_.uses_network) {
    copy_engines_ = std::make_unique<CopyEngines>(runtime_, *fifos_, layout_, rank(), ranks());
  }
}

void GpuBackend::connect(std::unique_ptr<transport::Network> network, std::vector<transport::ConnectHandle> handles,
                         Relays relays, Proxy::Options options) {
  if (layout_.slots != short_fifo_slots) fail(ErrorCode::internal, "the network cannot carry this engine's windows.");
  context_.has_proxy = true;
  const auto remote_peers = static_cast<std::uint32_t>(std::ranges::count(local_rank_of_, -1));
  proxy_ =
      std::make_unique<Proxy>(runtime_, device_.number, layout_, remote_peers, std::move(network), std::move(handles),
                              std::move(relays), health_, *order_, &signals_->gone(0), std::move(options));
  programs_->use(*proxy_);
}

void GpuBackend::finish_start_up(bool all_fences) {
  // These are the cases in which RCCL leaves out the same fences; docs/gpu.md has its sources. RCCL also asks for
  // ROCm 5.7, and Weft loads no runtime before 6.0.
  const bool passes_l2_by = device_.is_gfx942 && fifos_->are_uncached() && !proxy_;
  context_.fences = all_fences ? Fences::all : passes_l2_by ? Fences::uncached : Fences::messages;
  if (!layout_.has_small_slots) return;
  small_ = std::make_unique<SmallKernel>(runtime_, *fifos_, local_rank_of_, &signals_->gone(0));
  signals_->status().small = small_->state();
}

void GpuBackend::relink() {
  programs_->relink();
  if (small_) small_->relink();
}

std::vector<FifoPair> GpuBackend::fifos_by_channel(plan::Rank rank, plan::Way way) const {
  std::vector<FifoPair> all;
  for (std::uint32_t channel = 0; channel < (way.is_relayed() ? layout_.relay_channels : layout_.all_channels());
       ++channel) {
    all.push_back(fifos_->fifos_to(local_rank_of_[rank], channel, way));
  }
  return all;
}

plan::PlanRequest GpuBackend::request_for(const plan::Call& call, int ranks) {
  plan::PlanRequest request = call.request;
  // A factor is one rank's own, so the plan must not depend on it.
  if (plan::reduces(request.collective) && !is_plain_sum(call.type, call.op, {}, ranks)) {
    request.code = plan::Code::general;
  }
  return plan::for_blocks(request, call.block_bytes);
}

void GpuBackend::find_shared_buffers(plan::Call& call, bool is_captured) {
  auto capture = is_captured ? hip::CapturePoint::of(runtime_, stream_of(call.stream)) : std::nullopt;
  if (capture && capture->graph == nullptr) capture.reset();  // it has been invalidated, and the launch will say so
  const plan::Layout blocks = plan::layout_of(call.request, ranks(), rank());
  call.shared_input = registry_->find(call.input, blocks.input_blocks * call.block_bytes, capture);
  call.shared_output = registry_->find(call.output, blocks.output_blocks * call.block_bytes, capture);
}

void GpuBackend::add_collective(backend::Checked<plan::Call>& checked, bool is_alone, Timings* timings,
                                Launcher& launcher) {
  plan::Call& call = checked.call;
  const plan::Plan& plan = plan_for(call);
  if (plan.choice.path == Path::copy_engines) {
    const observe::Event event = backend::event_of(checked.record, plan, Path::copy_engines);
    if (const auto capture = hip::CapturePoint::of(runtime_, launcher.stream())) {
      graphs_with_copies_.add(runtime_, capture->graph);
    } else {
      copy_engine_bytes_ += backend::direct_bytes_per_peer(call, ranks());
    }
    return copy_engines_->run(call, timings != nullptr ? timings->expect(event, true) : Timings::Slots{}, *programs_,
                              launcher);
  }
  if (call.can_share() && !checked.record.captured) zero_copy_bytes_ += backend::direct_bytes_per_peer(call, ranks());
  // Straight-line code has no factor, and cannot share its launch.
  const bool is_direct = plan.choice.path == Path::direct_kernel && !call.factor.applies && is_alone;
  const bool is_small = plan.choice.path == Path::small_kernel;
  const Path path = is_direct || is_small ? plan.choice.path : Path::interpreter;
  const Work work{plan.pipeline(call.block_bytes),
                  is_small ? nullptr : programs_->program_for(plan.parts(), call.request.collective, plan.choice.depth),
                  call.input,
                  call.output,
                  call.can_share() ? call.shared_input : nullptr,
                  call.shared_output,
                  timings != nullptr ? timings->expect(backend::event_of(checked.record, plan, path)).first : nullptr,
                  call.factor,
                  call.signature,
                  Mode{call.type, call.op, call.request.compression, plan.choice.protocol}};
  if (is_small) {
    auto& [pattern, argument] = small_->prepare(context_, work, call.request);
    return launcher.launch(pattern, argument);
  }
  // RCCL leaves the write-back out only where data and flag go to the same GPU.
  if (!plan.schedule->ways.empty()) launcher.write_messages_back();
  if (!is_direct) return launcher.add(work);
  launcher.launch(direct_launch(context_, work, call.request.collective, *plan.schedule, *programs_));
}

std::optional<GpuBackend::Fused> GpuBackend::fusion_of(const plan::Call& call) {
  if (!call.norm || !small_) return std::nullopt;
  const std::uint64_t tokens = call.block_bytes / call.norm->row_bytes();
  if (!may_fuse(tokens, call.norm->hidden)) return std::nullopt;
  // The small kernels take only whole size classes, but a power of two also fits in the slots for the class below it.
  plan::Call sum = call;
  if (plan_for(sum).choice.path != Path::small_kernel) --sum.block_bytes;
  const plan::Plan& plan = plan_for(sum);
  const auto shape = small_norm_shape(tokens, call.norm->hidden, context_.ranks, plan.choice, layout_.channels);
  return shape ? std::optional{Fused{&plan, *shape}} : std::nullopt;
}

void GpuBackend::add_fused(const backend::Checked<plan::Call>& checked, const Fused& fused, Timings* timings,
                           Launcher& launcher) {
  const plan::Call& call = checked.call;
  observe::Event event = backend::event_of(checked.record, *fused.plan, Path::small_kernel);
  event.path = "fused_kernel";
  const Work work{.pipeline = fused.shape.pipeline,
                  .input = call.input,
                  .output = call.output,
                  .timing = timings != nullptr ? timings->expect(event).first : nullptr,
                  .signature = call.signature,
                  .mode = {call.type, call.op, Compression::none, plan::Protocol::ll}};
  launcher.launch(small_->fuse(context_, work, call.norm.value(), fused.shape, rank()));
}

void GpuBackend::add_transfers(const backend::Submission& submission, bool is_captured, Timings* timings,
                               Launcher& launcher) {
  Timing* timing = timings != nullptr && !submission.transfers.empty()
                       ? timings->expect(backend::event_of(submission.transfers)).first
                       : nullptr;
  if (submission.transfers.size() + submission.own_transfers.size() > launcher.room_for_transfers()) launcher.flush();
  for (const auto& [send, receive] : submission.own_transfers) {
    if (launcher.room_for_transfers() == 0) launcher.flush();
    launcher.add({send.data, receive.data, send.bytes, 0, Transfer::Kind::copy}, copy_chunk_bytes, false, nullptr);
  }
  const auto add_all = [&](std::span<const plan::PeerTransfer> transfers) {
    for (const plan::PeerTransfer& transfer : transfers) {
      const int local_rank = local_rank_of_[transfer.peer];
      const bool is_remote = local_rank < 0;
      // A graph may outlive a registration.
      const bool is_in_place =
          is_remote && !is_captured && !transfer.is_sized_on_gpu && proxy_->can_move_in_place(transfer);
      launcher.add({.other = programs_->transfer_links_to(transfer.peer, is_remote),
                    .data = transfer.data,
                    .bytes = transfer.bytes,
                    .signature = transfer.signature,
                    .kind = transfer.sends ? Transfer::Kind::send : Transfer::Kind::receive,
                    .is_in_place = is_in_place,
                    .is_sized_on_gpu = transfer.is_sized_on_gpu},
                   is_remote ? layout_.network_slot_bytes : fifos_->fifos_to(local_rank, layout_.channels).slot_bytes,
                   is_remote, timing);
    }
    timing = nullptr;
  };
  if (fit_one_launch(submission.transfers, local_rank_of_, launcher.room_for_transfers()))
    return add_all(submission.transfers);
  for (const auto& batch : batch_transfers(submission.transfers, rank(), local_rank_of_)) {
    launcher.flush();
    add_all(batch);
  }
}

bool GpuBackend::is_capturing(void* stream) const {
  return hip::CapturePoint::of(runtime_, stream_of(stream)).has_value();
}

void GpuBackend::collect_streams(const backend::Submission& submission) {
  streams_.clear();
  const auto use = [&](void* stream) {
    if (std::ranges::count(streams_, stream_of(stream)) == 0) streams_.push_back(stream_of(stream));
  };
  for (const auto& collective : submission.collectives) use(collective.call.stream);
  for (const plan::PeerTransfer& transfer : submission.transfers) use(transfer.stream);
  for (const auto& [send, receive] : submission.own_transfers) {
    use(send.stream);
    use(receive.stream);
  }
}

void GpuBackend::launch(backend::Submission& submission) {
  if (submission.empty()) return;
  collect_streams(submission);
  const hip::DeviceScope scope{runtime_, device_.number};
  // Planning and finding the buffers can fail, so they come before anything is launched.
  for (auto& [call, record] : submission.collectives) {
    call.request = request_for(call, ranks());
    if (fusion_of(call)) continue;
    const auto& choice = plan_for(call).choice;
    if (choice.tries_zero_copy && choice.path != Path::copy_engines) find_shared_buffers(call, record.captured);
  }
  const Proxy::Launching launching{proxy_.get()};
  const hip::Event done = order_->begin(streams_);
  const bool is_captured = done == nullptr;
  Timings* timings = is_captured ? nullptr : timings_.get();
  Launcher launcher{runtime_, kernels_, context_, streams_.back(), done};
  const auto has_own_launch = [&](const backend::Checked<plan::Call>& checked) {
    if (checked.call.has_epilogue()) return true;
    const Path path = plan_for(checked.call).choice.path;
    return checked.call.request.is_compressed() || path == Path::copy_engines || path == Path::small_kernel;
  };
  const bool has_transfers = !submission.transfers.empty() || !submission.own_transfers.empty();
  auto& all = submission.collectives;
  for (auto each = all.begin(); each != all.end(); ++each) {
    if (const auto fused = fusion_of(each->call)) {
      add_fused(*each, *fused, timings, launcher);
      continue;
    }
    const bool is_first = each == all.begin() || has_own_launch(each[-1]);
    const bool is_last = each + 1 == all.end() ? !has_transfers : has_own_launch(each[1]);
    add_collective(*each, (is_first && is_last) || has_own_launch(*each), timings, launcher);
    if (each->call.has_epilogue()) launcher.launch_epilogue(each->call);
  }
  add_transfers(submission, is_captured, timings, launcher);
  launcher.flush();
  order_->end(streams_);
}

void GpuBackend::launch_steps(void* stream, bool may_run_aside, const std::function<void(Steps&)>& body) {
  const hip::DeviceScope scope{runtime_, device_.number};
  streams_.assign(1, stream_of(stream));
  if (may_run_aside && !is_capturing(stream)) {
    const hip::OutsideCapture outside{runtime_};
    if (!side_stream_) side_stream_ = hip::create_stream(runtime_);
    streams_.push_back(side_stream_.get());
  }
  const Proxy::Launching launching{proxy_.get()};
  const hip::Event done = order_->begin(streams_);
  Steps steps{*this, {runtime_, kernels_, context_, streams_.back(), done}, done == nullptr};
  body(steps);
  order_->end(std::span{streams_}.last(1));
}

void GpuBackend::Steps::transfer(std::vector<plan::PeerTransfer> transfers) {
  backend.add_transfers({.transfers = std::move(transfers)}, is_captured, nullptr, launcher);
  launcher.flush();
}

plan::TransferRoutes GpuBackend::transfer_routes(std::uint32_t channels) const {
  return {fabric(), planner().problem({}).forests, channels};
}

bool GpuBackend::repeat(const backend::Checked<plan::Call>& checked) {
  SmallKernel::Prepared* again =
      small_ && !timings_ && !checked.record.captured ? small_->prepare_again(checked.call) : nullptr;
  if (again == nullptr) return false;
  const hip::DeviceScope scope{runtime_, device_.number};
  const hip::Stream stream = stream_of(checked.call.stream);
  const Kernel& kernel = kernels_.small[static_cast<std::size_t>(again->pattern)];
  runtime_.check(kernel.launch(runtime_, again->argument.work.pipeline.channels, stream, &again->argument,
                               order_->follow_launches(stream)),
                 "launch a kernel");
  return true;
}

void GpuBackend::drain() {
  order_->await_launches();
  if (!order_->may_be_replayed()) return;
  int current = 0;
  runtime_.get_device(&current);
  runtime_.set_device(device_.number);
  static_cast<void>(runtime_.tolerate(hip::wait_for_device(runtime_)));
  runtime_.set_device(current);
}

bool GpuBackend::drain_unless(const std::function<bool()>& gives_up) {
  using namespace std::chrono_literals;
  const auto start = transport::Clock::now();
  const auto await = [&](const auto& is_done) {
    while (!is_done()) {
      if (gives_up()) return false;
      std::this_thread::sleep_for(std::min<transport::Clock::duration>((transport::Clock::now() - start) / 16, 1ms));
    }
    return true;
  };
  if (!await([&] { return order_->have_launches_ended(); })) return false;
  if (!order_->may_be_replayed()) return true;
  const auto wait = std::make_shared<std::packaged_task<hip::Status()>>(
      [&runtime = runtime_] { return hip::wait_for_device(runtime); });
  std::future<hip::Status> waited = wait->get_future();
  if (!hip::in_background(runtime_, device_.number, [wait] { (*wait)(); })) {
    drain();
    return true;
  }
  if (!await([&] { return waited.wait_for(0s) == std::future_status::ready; })) return false;
  runtime_.check(waited.get(), "wait for the GPU");
  return true;
}

std::size_t GpuBackend::other_gpu_bytes() const {
  return sizeof(Tickets) + programs_->gpu_bytes() + (copy_engines_ ? plan::grain_unit : 0) +
         (small_ ? SmallKernel::gpu_bytes : 0) + (proxy_ ? proxy_->gpu_bytes() : 0);
}

void GpuBackend::hang_up() {
  if (proxy_) proxy_->hang_up();
}

void GpuBackend::register_buffer(const std::byte* data, std::size_t bytes) {
  if (registry_ && planner().graph().fabric_of(0).can_share_buffers()) registry_->add(data, bytes);
  if (!proxy_) return;
  const hip::DeviceScope scope{runtime_, device_.number};
  const hip::OutsideCapture outside{runtime_};
  proxy_->register_buffer(data, bytes);
}

void GpuBackend::deregister_buffer(const std::byte* data, std::size_t bytes) {
  if (registry_) registry_->remove(data, bytes);
  if (proxy_) proxy_->deregister_buffer(data, bytes);
}

void GpuBackend::add_bytes_sent(std::vector<std::uint64_t>& totals) const {
  const hip::DeviceScope scope{runtime_, device_.number};
  programs_->add_bytes_sent(totals);
  const std::uint64_t small_bytes = small_ ? small_->bytes_sent() : 0;
  for (int peer = 0; peer < ranks(); ++peer) totals[peer] += peer != rank() ? small_bytes : 0;
}

plan::Choice GpuBackend::choice_for(const plan::Call& call) {
  return planner().choices(request_for(call, ranks()), call.block_bytes).front();
}

}  // namespace weft::gpu
