#include "moe/cpu/dispatch.h"

#include "host/moe_rows.h"

namespace weft::moe::cpu {
namespace {

/// Copies one item of an array to another array. Arrays of empty items may be null.
void copy_item(void* to, std::size_t to_index, const void* from, std::size_t from_index, std::size_t bytes) {
  if (bytes == 0) return;
  host::copy(static_cast<std::byte*>(to) + to_index * bytes, static_cast<const std::byte*>(from) + from_index * bytes,
             bytes, false);
}

/// A store that misses the cache holds up all stores behind it, the streaming ones too.
void prefetch_item(void* items, std::size_t index, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 64) {
    __builtin_prefetch(static_cast<std::byte*>(items) + (index + 1) * bytes - 1 - at, 1);
  }
}

}  // namespace

Dispatch::Dispatch(Station& station)
    : station_{station},
      routes_{station.routes},
      shape_{routes_.shape},
      placement_{shape_},
      filled_(routes_.hosts.count()),
      groups_(shape_.slots) {}

/// This rank's own tokens are read from the input, unless they had to be quantised.
const std::byte* Dispatch::codes_of(const DispatchCall& call, int source) const {
  if (source == shape_.rank && !call.quantizes()) return static_cast<const std::byte*>(call.input);
  return parcel_in(station_.mailboxes.box_of(source)).codes;
}

Slot Dispatch::slot_of(const DispatchCall& call, std::size_t token, std::size_t choice) const {
  const std::size_t at = token * shape_.top_k + choice;
  const std::int64_t id = call.id_type == DataType::int64 ? static_cast<const std::int64_t*>(call.expert_ids)[at]
                                                          : static_cast<const std::int32_t*>(call.expert_ids)[at];
  if (id == -1) return -1;
  if (id < 0 || id >= shape_.experts) report(station_.health, Fault::bad_id, shape_.rank, token, id);
  const std::vector<std::uint32_t>& replicas = placement_.slots_of(static_cast<std::uint32_t>(id));
  if (replicas.empty()) report(station_.health, Fault::unplaced_expert, shape_.rank, token, id);
  return static_cast<Slot>(replicas[replicas.size() == 1 ? 0 : (token + shape_.rank) % replicas.size()]);
}

/// Gives this rank's box its label, and returns the slots of its tokens. Those are in the handle.
std::span<const Slot> Dispatch::route(const DispatchCall& call) {
  Label& label = station_.own_box().label();
  if (call.follows_handle) {
    const Handle handle = station_.open_handle(call.handle, call.tokens);
    label = {handle.head().dispatch, handle.tokens_by_box()[0], call.signature};
    return handle.slots(0);
  }
  const auto room = static_cast<std::int64_t>(call.tokens);
  const std::int64_t count = call.token_count != nullptr ? *call.token_count : room;
  if (count < 0 || count > room) report(station_.health, Fault::bad_token_count, shape_.rank, call.tokens, count);
  const auto tokens = static_cast<std::uint32_t>(count);
  label = {++dispatches_, tokens, call.signature};
  const Handle handle{call.handle, station_.handles};
  handle.tokens_by_box()[0] = tokens;
  const std::span slots = handle.slots(0);
  for (std::size_t token = 0; token < tokens; ++token) {
    for (std::size_t choice = 0; choice < shape_.top_k; ++choice) {
      routes_.of_token(slots.data(), token)[choice] = slot_of(call, token, choice);
    }
  }
  return slots;
}

bool Dispatch::count_sent(std::span<const Slot> choices) {
  bool is_sent = false;
  for (const int neighbour : routes_.neighbours_of(choices)) {
    if (neighbour == shape_.rank) continue;
    station_.mailboxes.count_sent(neighbour, code_bytes_ + scale_bytes_);
    is_sent = true;
  }
  return is_sent;
}

void Dispatch::fill_own_box(const DispatchCall& call, std::span<const Slot> routing) {
  const Parcel own = parcel_in(station_.own_box());
  const std::size_t choices = routing.size();
  std::ranges::copy(routing, own.slots);
  call.weights != nullptr ? std::copy_n(call.weights, choices, own.weights) : std::fill_n(own.weights, choices, 1.0F);
  if (call.is_quantized) copy_item(own.scales, 0, call.input_scales, 0, own.tokens * scale_bytes_);

  const std::size_t input_bytes = call.quantizes() ? shape_.row_bytes() : code_bytes_;
  const bool streaming = own.tokens * code_bytes_ > Station::most_cached_bytes;
  for (std::size_t token = 0; token < own.tokens; ++token) {
    own.numbers[token] = static_cast<std::uint16_t>(token);
    const std::span slots = routes_.of_token(routing.data(), token);
    const bool is_sent = count_sent(slots);
    const std::span input{static_cast<const std::byte*>(call.input) + token * input_bytes, input_bytes};
    std::byte* codes = own.codes + token * code_bytes_;
    if (call.quantizes() && std::ranges::max(slots) >= 0) {
      host::quantize_row(input, shape_.type, call.quantization, codes, own.scales + token * scale_bytes_);
    } else if (is_sent) {
      host::spread_row(input, {&codes, 1}, streaming);
    }
  }
  if (streaming) host::finish_streaming();
}

void Dispatch::fill_parcels(const DispatchCall& call, std::span<const Slot> routing) {
  const Parcel own = parcel_in(station_.own_box());
  const auto for_each_crossing = [&](const auto& visit) {
    for (std::size_t token = 0; token < own.tokens; ++token) {
      for (const int host : routes_.hosts_of(routes_.of_token(routing.data(), token))) {
        if (host != routes_.host) visit(token, host, station_.crossing->box_for_host(host));
      }
    }
  };
  for (const auto& [gateway, box] : station_.crossing->gateways()) {
    box.label() = station_.own_box().label();
    box.label().tokens = 0;
  }
  for_each_crossing([](std::size_t, int, Box box) { ++box.label().tokens; });
  std::ranges::fill(filled_, 0);
  for_each_crossing([&](std::size_t token, int host, Box box) {
    const Parcel parcel = parcel_in(box);
    const std::size_t index = filled_[host]++;
    copy_item(parcel.codes, index, codes_of(call, shape_.rank), token, code_bytes_);
    copy_item(parcel.scales, index, own.scales, token, scale_bytes_);
    copy_item(parcel.weights, index, own.weights, token, shape_.top_k * sizeof(float));
    copy_item(parcel.slots, index, routing.data(), token, shape_.top_k * sizeof(Slot));
    parcel.numbers[index] = own.numbers[token];
  });
}

void Dispatch::send(const DispatchCall& call) {
  code_bytes_ = call.token_code_bytes;
  scale_bytes_ = call.token_scale_bytes;
  const std::span routing = route(call);
  fill_own_box(call, routing);
  if (station_.crossing) fill_parcels(call, routing);
}

void Dispatch::cross() {
  guest_boxes_.clear();
  for (const int guest : routes_.guests) guest_boxes_.push_back({guest, station_.mailboxes.box_of(guest)});
  station_.crossing->trade(station_.crossing->gateways(), guest_boxes_, station_.own_box().label(),
                           code_bytes_ + scale_bytes_ + Parcel::routing_bytes(shape_));
}

void Dispatch::count_forwarded() {
  for (const auto& [guest, box] : guest_boxes_) {
    const Parcel parcel = parcel_in(box);
    for (std::size_t index = 0; index < parcel.tokens; ++index) count_sent(routes_.of_token(parcel.slots, index));
  }
}

std::size_t Dispatch::arrange_groups(const DispatchCall& call) {
  const bool is_by_token = call.layout == MoeLayout::by_token;
  const std::span counts{call.counts, is_by_token ? 1 : shape_.slots};
  std::ranges::fill(counts, 0);
  for (int source = 0; source < shape_.ranks; ++source) {
    const Parcel parcel = parcel_in(station_.mailboxes.box_of(source));
    for (std::size_t index = 0; index < parcel.tokens; ++index) {
      for (const Slot slot : routes_.of_token(parcel.slots, index)) {
        if (!routes_.is_own(slot)) continue;
        ++counts[is_by_token ? 0 : slot % shape_.slots];
        if (is_by_token) break;
      }
    }
  }
  const std::size_t batch = call.row_capacity / shape_.slots;
  std::size_t end = 0;
  std::size_t rows = 0;
  for (std::size_t group = 0; group < counts.size(); ++group) {
    groups_[group] = call.layout == MoeLayout::batched
                         ? Group{group * batch, (group + 1) * batch}
                         : Group{(end + call.alignment - 1) & -call.alignment, call.row_capacity};
    if (call.offsets != nullptr) call.offsets[group] = static_cast<std::int32_t>(groups_[group].next);
    end = groups_[group].next + counts[group];
    rows += counts[group];
  }
  return rows;
}

void Dispatch::deliver(const DispatchCall& call, int source, bool streaming) {
  const bool is_by_token = call.layout == MoeLayout::by_token;
  const Parcel parcel = parcel_in(station_.mailboxes.box_of(source));
  const std::byte* codes = codes_of(call, source);
  const Handle handle{call.handle, station_.handles};
  const auto room =
      static_cast<std::int64_t>(call.row_capacity / (call.layout == MoeLayout::batched ? shape_.slots : 1));

  for (std::size_t index = 0; index < parcel.tokens; ++index) {
    const std::span slots = routes_.of_token(parcel.slots, index);
    const std::span weights = routes_.of_token(parcel.weights, index);
    PerChoice<std::int32_t> rows;
    PerChoice<std::byte*> copies;
    for (std::size_t choice = 0; choice < slots.size(); ++choice) {
      const bool is_own = routes_.is_own(slots[choice]);
      if (!is_own || (is_by_token && copies.size() > 0)) {
        rows.add(is_own ? Handle::shares_row : Handle::elsewhere);
        continue;
      }
      Group& group = groups_[is_by_token ? 0 : slots[choice] % shape_.slots];
      if (group.next >= group.end) report(station_.health, Fault::no_row, source, parcel.numbers[index], room);
      const std::size_t row = group.next++;
      rows.add(static_cast<std::int32_t>(row));
      copies.add(static_cast<std::byte*>(call.rows) + row * code_bytes_);
      copy_item(call.row_scales, row, parcel.scales, index, scale_bytes_);
      if (group.next < group.end) prefetch_item(call.row_scales, group.next, scale_bytes_);
      if (call.row_slots != nullptr) std::ranges::copy(slots, routes_.of_token(call.row_slots, row).begin());
      if (call.row_weights == nullptr) continue;
      const std::span carried = is_by_token ? weights : weights.subspan(choice, 1);
      std::ranges::copy(carried, call.row_weights + row * carried.size());
    }
    if (copies.size() == 0) continue;
    host::spread_row({codes + index * code_bytes_, code_bytes_}, copies, streaming);
    if (call.follows_handle) continue;
    handle.arrivals()[arrivals_] = {static_cast<std::uint16_t>(source), static_cast<std::uint16_t>(index),
                                    parcel.numbers[index],
                                    static_cast<std::uint16_t>(routes_.neighbours_of(slots).index_of(shape_.rank))};
    std::ranges::copy(rows, handle.rows(arrivals_++).begin());
  }
}

void Dispatch::seal_handle(const DispatchCall& call) const {
  const Handle handle{call.handle, station_.handles};
  handle.head() = {.dispatch = dispatches_, .arrivals = arrivals_};
  std::ranges::fill(handle.tokens_by_box().subspan(1), 0);
  for (std::size_t box = 1; box <= routes_.guests.size(); ++box) {
    const Parcel parcel = parcel_in(station_.mailboxes.box_of(routes_.guests[box - 1]));
    handle.tokens_by_box()[box] = static_cast<std::uint32_t>(parcel.tokens);
    std::copy_n(parcel.slots, parcel.tokens * shape_.top_k, handle.slots(box).begin());
  }
  handle.seal();
}

void Dispatch::receive(const DispatchCall& call) {
  const bool streaming = arrange_groups(call) * code_bytes_ > Station::most_cached_bytes;
  arrivals_ = 0;
  for (int source = 0; source < shape_.ranks; ++source) deliver(call, source, streaming);
  if (streaming) host::finish_streaming();
  if (!call.follows_handle) seal_handle(call);
}

}  // namespace weft::moe::cpu
