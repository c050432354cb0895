#include "transport/verbs/endpoint.h"

#include <algorithm>
#include <span>

#include "transport/socket.h"

namespace weft::transport {
namespace {

constexpr std::uint32_t most_frames_in_flight = 128;
constexpr std::size_t batch_frames = 16;
/// Small frames take turns apart from large ones. Otherwise receipts that alternate with data would keep the data off
/// half of the flows.
constexpr std::uint32_t least_large_bytes = 4096;

/// A work request's id. A completion that has failed holds nothing else of use.
struct RequestId {
  static constexpr int flow_shift = 55;
  static constexpr std::uint64_t receive_mark = std::uint64_t{1} << 63;

  static RequestId of(std::uint64_t id) {
    return {(id & receive_mark) != 0, static_cast<std::uint32_t>((id & ~receive_mark) >> flow_shift),
            id & ((std::uint64_t{1} << flow_shift) - 1)};
  }
  [[nodiscard]] std::uint64_t packed() const {
    return (is_receive ? receive_mark : 0) | std::uint64_t{flow} << flow_shift | index;
  }

  bool is_receive;
  std::uint32_t flow;
  std::uint64_t index;  ///< of a receive's buffer, or how many frames the flow has sent with this one
};

}  // namespace

VerbsEndpoint::Shape VerbsEndpoint::shape_for(const VerbsRail& rail, std::uint32_t frames) {
  const std::uint32_t flows = std::clamp(frames, 1U, rail.queue_pairs());
  const ibv_device_attr& limits = rail.device().limits();
  const std::uint32_t most_requests =
      std::min(static_cast<std::uint32_t>(limits.max_qp_wr), static_cast<std::uint32_t>(limits.max_cqe) / (2 * flows));
  // Each of the two kinds of turn may give a flow one frame more than its share.
  const auto share_of = [&](std::uint32_t all) { return std::min(all, all / flows + 2); };
  return {flows, std::max(1U, std::min(share_of(frames), most_requests)),
          std::max(1U, std::min(share_of(std::min(frames, most_frames_in_flight)), most_requests / 2))};
}

// The frames are registered strictly, and a completion covers earlier relaxed writes too (ibv_reg_mr(3)). So a payload
// in host memory needs no flush.
VerbsEndpoint::VerbsEndpoint(const VerbsRail& rail, const Region& fifo, const MemoryKey& key, std::uint32_t frames,
                             bool on_gpu)
    : rail_{rail},
      on_gpu_{on_gpu},
      shape_{shape_for(rail, frames)},
      max_message_{rail.port_state().max_msg_sz},
      own_{rail.address(), address_of(fifo.data), rail.remote_key(key)},
      frames_{os::create_shared_memory("weft-frames",
                                       sizeof(Frame) * shape_.flows * (shape_.receive_depth + shape_.send_depth))},
      frames_key_{rail.register_strictly({frames_.data(), frames_.size()})},
      completions_{create_completion_queue(rail, shape_.flows * (shape_.receive_depth + 2 * shape_.send_depth))} {
  flows_.reserve(shape_.flows);
  for (std::uint32_t flow = 0; flow < shape_.flows; ++flow) {
    flows_.push_back({QueuePair{rail, completions_.get(), 2 * shape_.send_depth, shape_.receive_depth}});
    for (std::uint32_t index = 0; index < shape_.receive_depth; ++index) post_receive(flow, index);
  }
}

Frame* VerbsEndpoint::frame_at(std::uint32_t flow, std::uint64_t index) const {
  return reinterpret_cast<Frame*>(frames_.data()) + std::size_t{flow} * (shape_.receive_depth + shape_.send_depth) +
         index;
}

std::string VerbsEndpoint::address() const {
  std::string bytes = to_bytes(own_);
  for (const Flow& flow : flows_) bytes += to_bytes(flow.pair.number());
  return bytes;
}

// Ends that differ in their number of queue pairs use the smaller.
void VerbsEndpoint::connect(std::string_view peer_address) {
  peer_ = from_bytes<Address>(peer_address.substr(0, sizeof(Address)));
  const std::string_view numbers = peer_address.substr(sizeof(Address));
  constexpr std::size_t number_bytes = sizeof(std::uint32_t);
  shape_.flows = static_cast<std::uint32_t>(std::clamp<std::size_t>(numbers.size() / number_bytes, 1, shape_.flows));
  for (std::uint32_t flow = 0; flow < shape_.flows; ++flow) {
    flows_[flow].pair.connect(own_.port, peer_.port,
                              from_bytes<std::uint32_t>(numbers.substr(flow * number_bytes, number_bytes)));
  }
}

void VerbsEndpoint::post_receive(std::uint32_t flow, std::uint64_t index) {
  ibv_sge part{address_of(frame_at(flow, index)), sizeof(Frame), registration_of(frames_key_.get()).lkey};
  ibv_recv_wr request{.wr_id = RequestId{true, flow, index}.packed(), .sg_list = &part, .num_sge = 1};
  if (!flows_[flow].pair.post(request) && !failure_) failure_ = "a receive was rejected";
}

void VerbsEndpoint::send(const Frame& frame, const Payload& payload) {
  if (frame.bytes > max_message_) {
    fail(ErrorCode::system, "{} carries messages of up to {} bytes, and {} are needed.", rail_.name(), max_message_,
         frame.bytes);
  }
  std::uint32_t& turn = turns_[frame.bytes >= least_large_bytes ? 1 : 0];
  backlog_.push_back({frame, payload, turn});
  ++flows_[turn].queued;
  turn = turn + 1 < shape_.flows ? turn + 1 : 0;
  if (!payload.confirm) return;
  // A confirmation stands for all earlier frames too, whichever flows they took.
  for (Flow& flow : flows_) flow.must_confirm = flow.queued;
}

bool VerbsEndpoint::write() {
  if (failure_) return false;
  std::array<std::uint32_t, batch_frames> flow_of;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled below
  std::size_t count = 0;
  for (; count < std::min(backlog_.size(), batch_frames); ++count) {
    const std::uint32_t flow = flow_of[count] = backlog_[count].flow;
    const auto in_batch = static_cast<std::uint64_t>(std::count(flow_of.begin(), flow_of.begin() + count, flow));
    if (flows_[flow].posted + in_batch - flows_[flow].confirmed == shape_.send_depth) break;
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (std::count(flow_of.begin(), flow_of.begin() + i, flow_of[i]) == 0) post_sends(flow_of[i], count);
  }
  for (std::size_t i = 0; i < count; ++i) backlog_.pop_front();
  return count > 0;
}

void VerbsEndpoint::post_sends(std::uint32_t flow, std::size_t count) {
  Flow& own = flows_[flow];
  std::array<ibv_sge, 2 * batch_frames> parts;
  std::array<ibv_send_wr, 2 * batch_frames> requests;
  std::size_t used = 0;
  const auto add = [&](ibv_wr_opcode opcode, ibv_sge part, bool cpu_can_read) -> ibv_send_wr& {
    const bool is_inline = cpu_can_read && part.length <= own.pair.max_inline_bytes();
    parts[used] = part;
    requests[used] = {.wr_id = RequestId{false, flow, own.posted}.packed(),
                      .next = requests.data() + used + 1,
                      .sg_list = &parts[used],
                      .num_sge = 1,
                      .opcode = opcode,
                      .send_flags = is_inline ? unsigned{IBV_SEND_INLINE} : 0U};
    return requests[used++];
  };
  for (std::size_t i = 0; i < count; ++i) {
    const auto& [frame, payload, its_flow] = backlog_[i];
    if (its_flow != flow) continue;
    Frame* copy = frame_at(flow, shape_.receive_depth + own.posted++ % shape_.send_depth);
    *copy = frame;
    if (frame.bytes > 0) {
      const RemoteAddress to = payload.outside_fifo.value_or(
          RemoteAddress{peer_.fifo + payload.fifo_offset, static_cast<std::uint32_t>(peer_.key)});
      add(IBV_WR_RDMA_WRITE, {address_of(payload.data), frame.bytes, registration_of(payload.key).lkey},
          !payload.on_gpu)
          .wr.rdma = {to.address, to.key};
    }
    add(IBV_WR_SEND, {address_of(copy), sizeof(Frame), registration_of(frames_key_.get()).lkey}, true);
  }
  // A completion covers all earlier requests of its queue pair.
  requests[used - 1].send_flags |= IBV_SEND_SIGNALED;
  requests[used - 1].next = nullptr;
  if (!own.pair.post(requests.front())) failure_ = "a send was rejected";
}

bool VerbsEndpoint::poll(std::vector<Frame>& arrived) {
  std::array<ibv_wc, 16> done;
  for (bool moved = false;; moved = true) {
    const int count = ibv_poll_cq(completions_.get(), done.size(), done.data());
    if (count < 0 && !failure_) failure_ = "its completion queue broke";
    if (count <= 0) return moved;
    for (const ibv_wc& completion : std::span{done}.first(count)) {
      const RequestId id = RequestId::of(completion.wr_id);
      if (completion.status != IBV_WC_SUCCESS) {
        if (!failure_) failure_ = rail_.verbs().wc_status_str(completion.status);
      } else if (id.is_receive) {
        arrived.push_back(*frame_at(id.flow, id.index));
        flushes_before_arrival_ = rail_.flushes();
        if (!failure_) post_receive(id.flow, id.index);
      } else {
        flows_[id.flow].confirmed = id.index;
      }
    }
  }
}

void VerbsEndpoint::fence() {
  if (!failure_) failure_ = "it was fenced";
  for (const Flow& flow : flows_) flow.pair.stop();
}

bool VerbsEndpoint::is_idle() const {
  return backlog_.empty() &&
         std::ranges::all_of(flows_, [](const Flow& flow) { return flow.confirmed >= flow.must_confirm; });
}

}  // namespace weft::transport
