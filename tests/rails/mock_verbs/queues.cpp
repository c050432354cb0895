// Completion queues, reliable connections, and the fabric between them.

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <thread>

#include "state.h"

namespace mock_verbs {
namespace {

using Clock = std::chrono::steady_clock;

struct Completion {
  ibv_wc entry;
  std::uint64_t retires;  ///< how many of its queue pair's sends leave their queue once it is polled
};

struct CompletionQueue : ibv_cq {
  std::deque<Completion> completions;
  bool has_overrun = false;
};

struct Send {
  ibv_send_wr request;
  ibv_sge part;
  std::string inline_bytes;
  std::uint64_t place;
  Clock::time_point posted;
};

struct QueuePair : ibv_qp {
  [[nodiscard]] Device& device() const { return device_of(context); }
  [[nodiscard]] const PortState& port() const { return device().ports.at(attributes.port_num - 1); }

  ibv_qp_cap capacity;
  ibv_qp_attr attributes;
  std::size_t index;  ///< among its device's
  std::deque<Send> sends;
  std::deque<std::pair<std::uint64_t, ibv_sge>> receives;
  std::uint64_t posted;
  std::uint64_t retired;
};

std::map<std::uint32_t, QueuePair*> pairs;

void complete(const QueuePair& pair, ibv_cq* on, std::uint64_t id, ibv_wc_status status, std::uint64_t retires = 0) {
  auto& queue = *static_cast<CompletionQueue*>(on);
  queue.has_overrun = queue.has_overrun || std::ssize(queue.completions) == queue.cqe;
  queue.completions.push_back({{.wr_id = id, .status = status, .qp_num = pair.qp_num}, retires});
}

void enter_error_state(QueuePair& pair) {
  pair.state = IBV_QPS_ERR;
  for (const Send& send : pair.sends) complete(pair, pair.send_cq, send.request.wr_id, IBV_WC_WR_FLUSH_ERR, send.place);
  for (const auto& receive : pair.receives) complete(pair, pair.recv_cq, receive.first, IBV_WC_WR_FLUSH_ERR);
  pair.sends.clear();
  pair.receives.clear();
}

bool is_routed(const QueuePair& from, const QueuePair& to) {
  const PortState& own = from.port();
  const PortState& peer = to.port();
  if (!own.is_up || !peer.is_up || own.link != peer.link || own.network != peer.network) return false;
  const ibv_ah_attr& route = from.attributes.ah_attr;
  const auto is_destination = [&](const ibv_gid& gid) { return std::ranges::equal(gid.raw, route.grh.dgid.raw); };
  const bool names_peer = route.is_global != 0 && std::ranges::any_of(peer.gids, is_destination);
  if (own.link == Link::roce) return names_peer;
  // One of two members of a partition must be a full one, which the top bit says.
  const std::uint16_t own_key = own.pkeys[from.attributes.pkey_index];
  const std::uint16_t peer_key = peer.pkeys[to.attributes.pkey_index];
  if (((own_key ^ peer_key) & 0x7fff) != 0 || ((own_key | peer_key) & 0x8000) == 0) return false;
  if (own.subnet == peer.subnet) return route.dlid == peer.lid && (names_peer || !peer.needs_grh);
  return names_peer && peer.gids.size() > 1 && route.dlid == (peer.gids[1].raw[4] << 8 | peer.gids[1].raw[5]);
}

/// Null unless the key lets this queue pair reach those bytes in that way.
const Region* region_for(const QueuePair& pair, const ibv_sge& part, unsigned access) {
  const auto found = pair.device().regions.find(part.lkey);
  if (found == pair.device().regions.end()) return nullptr;
  const Region& region = found->second;
  const auto start = reinterpret_cast<std::uintptr_t>(region.addr);
  const bool holds = part.addr >= start && part.addr + part.length <= start + region.length;
  return holds && region.pd == pair.pd && (region.access & access) == access ? &region : nullptr;
}

void* pointer_to(std::uint64_t address) { return reinterpret_cast<void*>(address); }  // NOLINT(*-int-to-ptr)

bool is_relaxed(const Region& region) { return (region.access & IBV_ACCESS_RELAXED_ORDERING) != 0; }

/// With relaxed ordering, a read may pass the writes before it.
void flush_before_read(Device& device, const Region& read) {
  if (!read.gpu || is_relaxed(read)) return;
  for (const PostedWrite& write : device.posted_writes) std::memcpy(write.to, write.bytes.data(), write.bytes.size());
  device.posted_writes.clear();
}

/// No status yet while the NIC still retries.
std::optional<ibv_wc_status> execute(QueuePair& pair, const Send& send) {
  if (pair.port().is_congested) return std::nullopt;
  const bool is_inline = (send.request.send_flags & IBV_SEND_INLINE) != 0;
  const bool is_read = send.request.opcode == IBV_WR_RDMA_READ;
  const Region* local = is_inline ? nullptr : region_for(pair, send.part, is_read ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (!is_inline && local == nullptr) return IBV_WC_LOC_PROT_ERR;
  const auto found = pairs.find(pair.attributes.dest_qp_num);
  QueuePair* peer = found != pairs.end() ? found->second : nullptr;
  if (peer == nullptr || (peer->state != IBV_QPS_RTR && peer->state != IBV_QPS_RTS) || !is_routed(pair, *peer) ||
      !is_routed(*peer, pair)) {
    const std::chrono::nanoseconds tries{(pair.attributes.retry_cnt + 1) * (4096LL << pair.attributes.timeout)};
    return Clock::now() < send.posted + tries ? std::nullopt : std::optional{IBV_WC_RETRY_EXC_ERR};
  }
  const void* own = is_inline ? send.inline_bytes.data() : pointer_to(send.part.addr);
  const std::uint32_t bytes = send.part.length;
  if (send.request.opcode == IBV_WR_SEND) {
    if (peer->receives.empty()) return std::nullopt;
    const auto [id, room] = peer->receives.front();
    if (bytes > room.length || region_for(*peer, room, IBV_ACCESS_LOCAL_WRITE) == nullptr) return IBV_WC_REM_OP_ERR;
    peer->receives.pop_front();
    std::memcpy(pointer_to(room.addr), own, bytes);
    complete(*peer, peer->recv_cq, id, IBV_WC_SUCCESS);
    return IBV_WC_SUCCESS;
  }
  const ibv_sge remote{send.request.wr.rdma.remote_addr, bytes, send.request.wr.rdma.rkey};
  const Region* region = region_for(*peer, remote, is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
  if (region == nullptr) return IBV_WC_REM_ACCESS_ERR;
  if (is_read) {
    ++pair.device().counts.reads;
    flush_before_read(peer->device(), *region);
    std::memcpy(pointer_to(send.part.addr), pointer_to(remote.addr), bytes);
    return IBV_WC_SUCCESS;
  }
  pair.device().counts.writes += &peer->device() != &pair.device() ? 1 : 0;
  pair.device().counts.bytes_by_sender[pair.index] += bytes;
  peer->device().counts.relaxed_bytes += is_relaxed(*region) ? bytes : 0;
  if (local != nullptr && local->gpu && region->gpu) {
    pair.device().counts.bytes_between_gpus[{*local->gpu, *region->gpu}] += bytes;
  }
  if (region->gpu) {
    peer->device().posted_writes.push_back({region, pointer_to(remote.addr), {static_cast<const char*>(own), bytes}});
  } else {
    std::memcpy(pointer_to(remote.addr), own, bytes);
  }
  return IBV_WC_SUCCESS;
}

void run_all_queues() {
  for (const auto& [number, pair] : pairs) {
    while (!pair->sends.empty()) {
      const Send& send = pair->sends.front();
      const std::optional<ibv_wc_status> status = execute(*pair, send);
      if (!status) break;
      if (*status != IBV_WC_SUCCESS || (send.request.send_flags & IBV_SEND_SIGNALED) != 0) {
        complete(*pair, pair->send_cq, send.request.wr_id, *status, send.place);
      }
      pair->sends.pop_front();
      if (*status != IBV_WC_SUCCESS) enter_error_state(*pair);
    }
  }
}

int poll_completions(ibv_cq* on, int most, ibv_wc* entries) {
  const std::scoped_lock lock{state().mutex};
  run_all_queues();
  auto& queue = *static_cast<CompletionQueue*>(on);
  if (queue.has_overrun) return -1;
  int count = 0;
  for (; count < most && !queue.completions.empty(); queue.completions.pop_front()) {
    const Completion& completion = queue.completions.front();
    entries[count++] = completion.entry;
    const auto pair = pairs.find(completion.entry.qp_num);
    if (pair != pairs.end()) pair->second->retired = std::max(pair->second->retired, completion.retires);
  }
  return count;
}

int post_send(ibv_qp* on, ibv_send_wr* request, ibv_send_wr** rejected) {
  const std::scoped_lock lock{state().mutex};
  auto& pair = *static_cast<QueuePair*>(on);
  for (; request != nullptr; request = request->next) {
    *rejected = request;
    const ibv_sge& part = *request->sg_list;
    const bool is_inline = (request->send_flags & IBV_SEND_INLINE) != 0;
    if (pair.state < IBV_QPS_RTS) return EINVAL;
    if (pair.posted - pair.retired == pair.capacity.max_send_wr) return ENOMEM;
    if (is_inline && part.length > pair.capacity.max_inline_data) return ENOMEM;
    ++pair.device().counts.requests;
    pair.device().counts.inline_requests += is_inline ? 1 : 0;
    pair.sends.push_back({*request, part,
                          is_inline ? std::string{static_cast<char*>(pointer_to(part.addr)), part.length} : "",
                          ++pair.posted, Clock::now()});
  }
  if (pair.state == IBV_QPS_ERR) enter_error_state(pair);
  run_all_queues();
  return 0;
}

int post_receive(ibv_qp* on, ibv_recv_wr* request, ibv_recv_wr** rejected) {
  const std::scoped_lock lock{state().mutex};
  auto& pair = *static_cast<QueuePair*>(on);
  for (; request != nullptr; request = request->next) {
    *rejected = request;
    if (pair.receives.size() == pair.capacity.max_recv_wr) return ENOMEM;
    pair.receives.emplace_back(request->wr_id, *request->sg_list);
  }
  if (pair.state == IBV_QPS_ERR) enter_error_state(pair);
  return 0;
}

}  // namespace

ibv_context_ops data_path() { return {.poll_cq = poll_completions, .post_send = post_send, .post_recv = post_receive}; }

}  // namespace mock_verbs

using namespace mock_verbs;

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* /*user*/, ibv_comp_channel* /*channel*/,
                      int /*vector*/) {
  auto* queue = new CompletionQueue{};
  queue->context = context;
  queue->cqe = entries;
  return queue;
}

int ibv_destroy_cq(ibv_cq* queue) {
  delete static_cast<CompletionQueue*>(queue);
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* request) {
  const std::scoped_lock lock{state().mutex};
  Device& device = device_of(domain->context);
  if (device.ports[0].link == Link::efa || request->cap.max_inline_data > device.ports[0].max_inline_bytes) {
    errno = device.ports[0].link == Link::efa ? EOPNOTSUPP : EINVAL;
    return nullptr;
  }
  auto* pair = new QueuePair{};
  pair->context = domain->context;
  pair->pd = domain;
  pair->send_cq = request->send_cq;
  pair->recv_cq = request->recv_cq;
  pair->qp_num = ++state().last_number;
  pair->capacity = request->cap;
  pair->index = device.counts.bytes_by_sender.size();
  device.counts.bytes_by_sender.push_back(0);
  return pairs[pair->qp_num] = pair;
}

int ibv_modify_qp(ibv_qp* on, ibv_qp_attr* given, int mask) {
  std::unique_lock lock{state().mutex};
  auto& pair = *static_cast<QueuePair*>(on);
  if ((mask & IBV_QP_PORT) != 0) pair.attributes.port_num = given->port_num;
  if ((mask & IBV_QP_PKEY_INDEX) != 0) {
    if (given->pkey_index >= pair.port().pkeys.size()) return EINVAL;
    pair.attributes.pkey_index = given->pkey_index;
  }
  if ((mask & IBV_QP_AV) != 0) {
    const PortState& port = pair.port();
    if (given->ah_attr.is_global == 0 && (port.needs_grh || port.link == Link::roce)) return EINVAL;
    if (given->ah_attr.is_global != 0 && given->ah_attr.grh.sgid_index >= port.gids.size()) return ENODATA;
    if (!port.resolves) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::seconds{1});
      return ETIMEDOUT;
    }
    pair.attributes.ah_attr = given->ah_attr;
  }
  if ((mask & IBV_QP_DEST_QPN) != 0) pair.attributes.dest_qp_num = given->dest_qp_num;
  if ((mask & IBV_QP_TIMEOUT) != 0) pair.attributes.timeout = given->timeout;
  if ((mask & IBV_QP_RETRY_CNT) != 0) pair.attributes.retry_cnt = given->retry_cnt;
  if ((mask & IBV_QP_STATE) != 0) pair.state = given->qp_state;
  if (pair.state == IBV_QPS_ERR) enter_error_state(pair);
  return 0;
}

int ibv_destroy_qp(ibv_qp* pair) {
  const std::scoped_lock lock{state().mutex};
  pairs.erase(pair->qp_num);
  delete static_cast<QueuePair*>(pair);
  return 0;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_REM_OP_ERR: return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    default: return "unknown";
  }
}
