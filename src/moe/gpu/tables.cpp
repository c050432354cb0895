#include "moe/gpu/tables.h"

#include <bit>

namespace weft::moe {
namespace {

std::vector<int> served_by(const Hosts& hosts, int rank) {
  std::vector<int> sources = hosts.guests_of(rank);
  sources.insert(sources.begin(), rank);
  return sources;
}

gpu::MoeTables sizes_of(const SetUp& set_up, const Inboxes& inboxes) {
  const Shape& shape = set_up.shape;
  const Hosts& hosts = inboxes.hosts;
  const auto count = [](auto value) { return static_cast<std::uint32_t>(value); };
  return {.turn_bytes = inboxes.layout.turn_bytes(),
          .owner = transport::from_bytes<std::uint64_t>(transport::to_bytes(transport::random_secret()).substr(0, 8)),
          .handle = handle_layout_of(shape, hosts),
          .box = inboxes.layout.box(),
          .rank = count(shape.rank),
          .ranks = count(shape.ranks),
          .host = count(hosts.host_of(shape.rank)),
          .hosts = count(hosts.count()),
          .local_rank = count(hosts.local_rank_of(shape.rank)),
          .local_ranks = count(hosts.neighbours_of(shape.rank).size()),
          .served_count = count(served_by(hosts, shape.rank).size()),
          .expert_count = shape.experts,
          .slot_count = shape.slots,
          .top_k = shape.top_k,
          .choice_shift = choice_shift_of(shape),
          .choice_room = choice_room_of(shape),
          .max_tokens = shape.max_tokens,
          .route_shift = count(std::countr_zero(inboxes.layout.routes())),
          .route_rows = inboxes.layout.route_rows(),
          .row_bytes = shape.row_bytes(),
          .type = shape.type};
}

}  // namespace

template <typename T>
T* DeviceTables::allocate(std::size_t count) {
  bytes_ += count * sizeof(T);
  return reinterpret_cast<T*>(
      memory_.emplace_back(hip::allocate(runtime_, count * sizeof(T), hip::malloc_default)).get());
}

template <typename T>
void DeviceTables::write(const T* to, const std::vector<T>& values) const {
  if (values.empty()) return;
  hip::copy(runtime_, const_cast<T*>(to), values.data(), values.size() * sizeof(T), hip::copy_stream(runtime_));
}

template <typename T>
T* DeviceTables::upload(const std::vector<T>& values) {
  T* copy = allocate<T>(values.size());
  write(copy, values);
  return copy;
}

DeviceTables::DeviceTables(const SetUp& set_up, const Inboxes& inboxes, gpu::GpuBackend& backend)
    : runtime_{*backend.device().runtime}, shape_{set_up.shape}, tables_{sizes_of(set_up, inboxes)} {
  std::vector<gpu::MoeReplicas> slots;
  for (std::uint32_t slot = 0; slot < shape_.all_slots(); ++slot) {
    const auto narrow = [](auto value) { return static_cast<std::uint16_t>(value); };
    const auto rank = static_cast<int>(slot / shape_.slots);
    places_.push_back({narrow(slot), narrow(inboxes.hosts.host_of(rank)), narrow(inboxes.hosts.local_rank_of(rank)),
                       narrow(slot % shape_.slots)});
    slots.push_back({places_.back(), 0, 1});
  }
  tables_.slots = upload(slots);
  tables_.experts = allocate<gpu::MoeReplicas>(shape_.experts);
  tables_.replicas = allocate<gpu::MoePlace>(shape_.all_slots());
  tables_.calls = upload(std::vector<gpu::MoeCalls>(1));
  tables_.scratch = allocate<std::uint32_t>(std::size_t{tables_.served_count} * tables_.choice_room);
  spare_handle_ = allocate<std::byte>(tables_.handle.bytes);
  describe_host(inboxes, backend.signals());
  if (tables_.hosts > 1) make_messages();
}

void DeviceTables::describe_host(const Inboxes& inboxes, gpu::HostSignals& signals) {
  const InboxLayout& layout = inboxes.layout;
  const int own = inboxes.hosts.local_rank_of(shape_.rank);
  std::vector<gpu::MoeServer> neighbours;
  std::vector<gpu::MoeServer> servers(shape_.ranks);
  std::vector<std::byte*> in_rows;
  std::vector<std::byte*> out_rows;
  for (const int rank : inboxes.hosts.neighbours_of(shape_.rank)) {
    const int other = inboxes.hosts.local_rank_of(rank);
    gpu::MoeServer server{inboxes.address_of(layout.boxes(other, own)),
                          inboxes.address_of(layout.boxes(own, other)),
                          &signals.gone(rank),
                          rank,
                          static_cast<std::uint32_t>(other),
                          0};
    neighbours.push_back(server);
    for (const int source : served_by(inboxes.hosts, rank)) {
      servers[source] = server;
      ++server.guest;
    }
    for (std::uint32_t route = 0; route < layout.routes(); ++route) {
      in_rows.push_back(inboxes.address_of(layout.rows(other, own, route)));
      out_rows.push_back(inboxes.address_of(layout.rows(own, other, route)));
    }
  }
  const std::vector<int> served = served_by(inboxes.hosts, shape_.rank);
  tables_.served = upload(std::vector<std::uint32_t>{served.begin(), served.end()});
  tables_.neighbours = upload(neighbours);
  tables_.servers = upload(servers);
  tables_.in_rows = upload(in_rows);
  tables_.out_rows = upload(out_rows);
}

void DeviceTables::make_messages() {
  const std::size_t messages = tables_.hosts + tables_.served_count - 1;
  tables_.message_bytes = line_bytes + std::size_t{shape_.max_tokens} * longest_row_of(shape_);
  tables_.messages = allocate<std::byte>(messages * tables_.message_bytes) + line_bytes;
}

void DeviceTables::place(const Placement& placement) {
  std::vector<gpu::MoeReplicas> experts;
  std::vector<gpu::MoePlace> replicas;
  for (std::uint32_t expert = 0; expert < shape_.experts; ++expert) {
    const std::vector<std::uint32_t>& slots = placement.slots_of(expert);
    experts.push_back({slots.empty() ? gpu::MoePlace{} : places_[slots.front()],
                       static_cast<std::uint32_t>(replicas.size()), static_cast<std::uint32_t>(slots.size())});
    for (const std::uint32_t slot : slots) replicas.push_back(places_[slot]);
  }
  write(tables_.experts, experts);
  write(tables_.replicas, replicas);
}

}  // namespace weft::moe
