#include "moe/cpu/combine.h"

namespace weft::moe::cpu {

Combine::Combine(Station& station)
    : station_{station},
      routes_{station.routes},
      shape_{routes_.shape},
      scratch_(std::size_t{2} * shape_.row_bytes()),
      guest_slots_(routes_.guests.size() * shape_.max_tokens * shape_.top_k),
      taken_(routes_.hosts.count()) {}

Combine::Terms Combine::terms_of(const CombineCall& call, std::span<const std::int32_t> rows) const {
  Terms terms;
  for (const std::int32_t row : rows) {
    if (row < 0) continue;
    terms.add({static_cast<const std::byte*>(call.rows) + static_cast<std::size_t>(row) * shape_.row_bytes(),
               call.row_weights != nullptr ? call.row_weights[row] : 1});
  }
  return terms;
}

/// The sum for a token of this rank's own waits for `receive`, where it need not leave the cache.
void Combine::answer(const CombineCall& call, const Handle& handle, std::size_t arrival, bool streaming) {
  const auto [source, index, number, place] = handle.arrivals()[arrival];
  const std::span rows = handle.rows(arrival);
  const auto room = static_cast<std::int64_t>(call.row_capacity);
  if (std::ranges::max(rows) >= room) report(station_.health, Fault::no_row, source, number, room);

  const Answers answers = station_.mailboxes.answers_for(source);
  for (std::size_t choice = 0; call.returns_values && choice < rows.size(); ++choice) {
    if (rows[choice] == Handle::elsewhere) continue;
    routes_.of_token(answers.values, index)[choice] = rows[choice] >= 0 ? call.row_values[rows[choice]] : 0;
  }
  if (source < shape_.rank) ++next_arrival_;  // arrivals are in the order of their ranks
  if (source == shape_.rank) return;
  host::sum_rows(terms_of(call, rows), shape_.type, answers.sum(index, place), streaming);
  station_.mailboxes.count_sent(routes_.hosts.gateway(source, routes_.host), shape_.row_bytes());
}

void Combine::send(const CombineCall& call) {
  const Handle handle = station_.open_handle(call.handle, call.tokens);
  const Handle::Head& head = handle.head();
  station_.own_box().label() = {head.dispatch, handle.tokens_by_box()[0], call.signature};
  returns_values_ = call.returns_values;
  for (std::size_t guest = 0; guest < routes_.guests.size(); ++guest) {
    const Box reply = station_.crossing->guests()[guest].box;
    reply.label() = {head.dispatch, handle.tokens_by_box()[1 + guest], call.signature};
    std::ranges::copy(handle.slots(1 + guest), slots_of_guest(guest));
  }
  const bool streaming = head.arrivals * shape_.row_bytes() > Station::most_cached_bytes;
  next_arrival_ = 0;
  for (std::size_t arrival = 0; arrival < head.arrivals; ++arrival) answer(call, handle, arrival, streaming);
  if (streaming) host::finish_streaming();
}

void Combine::answer_guest(std::size_t guest) {
  const auto& [rank, box] = station_.crossing->guests()[guest];
  const Answers found = station_.mailboxes.answers_for(rank);
  const Answers reply{box, shape_, box.label().tokens, 1};
  for (std::size_t index = 0; index < box.label().tokens; ++index) {
    const std::size_t sums = routes_.neighbours_of(routes_.of_token(slots_of_guest(guest), index)).size();
    Terms terms;
    for (std::size_t place = 0; place < sums; ++place) terms.add({found.sum(index, place).data(), 1});
    host::sum_rows(terms, shape_.type, reply.sum(index), false);
  }
  if (returns_values_) std::copy_n(found.values, box.label().tokens * shape_.top_k, reply.values);
}

void Combine::cross() {
  for (std::size_t guest = 0; guest < routes_.guests.size(); ++guest) answer_guest(guest);
  Crossing& crossing = *station_.crossing;
  crossing.trade(crossing.guests(), crossing.gateways(), station_.own_box().label(),
                 shape_.row_bytes() + (returns_values_ ? shape_.top_k * sizeof(float) : 0));
}

Combine::Terms Combine::host_terms(const CombineCall& call, const Handle& handle, std::size_t token) {
  const std::span slots = routes_.of_token(handle.slots(0).data(), token);
  const Answers answers = station_.mailboxes.answers_for(shape_.rank);
  Terms terms;
  const PerChoice<int> neighbours = routes_.neighbours_of(slots);
  for (const int neighbour : neighbours) {
    terms.add({(neighbour == shape_.rank ? scratch_row(0) : answers.sum(token, terms.size())).data(), 1});
  }
  if (neighbours.contains(shape_.rank)) {
    host::sum_rows(terms_of(call, handle.rows(next_arrival_++)), shape_.type, scratch_row(0), false, terms);
  }
  for (std::size_t choice = 0; call.returns_values && choice < slots.size(); ++choice) {
    const bool is_here = routes_.host_of(slots[choice]) == routes_.host;
    routes_.of_token(call.values, token)[choice] = is_here ? routes_.of_token(answers.values, token)[choice] : 0;
  }
  return terms;
}

Combine::Terms Combine::job_terms(const CombineCall& call, const Handle& handle, std::size_t token) {
  const std::span slots = routes_.of_token(handle.slots(0).data(), token);
  const Terms here = host_terms(call, handle, token);
  Terms terms;
  for (const int host : routes_.hosts_of(slots)) {
    if (host == routes_.host) {
      host::sum_rows(here, shape_.type, scratch_row(1), false);
      terms.add({scratch_row(1).data(), 1});
      continue;
    }
    const Box box = station_.crossing->box_for_host(host);
    const Answers answers{box, shape_, box.label().tokens, 1};
    const std::size_t index = taken_[host]++;
    terms.add({answers.sum(index).data(), 1});
    for (std::size_t choice = 0; call.returns_values && choice < slots.size(); ++choice) {
      if (routes_.host_of(slots[choice]) != host) continue;
      routes_.of_token(call.values, token)[choice] = routes_.of_token(answers.values, index)[choice];
    }
  }
  return terms;
}

void Combine::receive(const CombineCall& call) {
  const Handle handle = station_.open_handle(call.handle, call.tokens);
  // The rows that `send` has checked are those of that dispatch, whatever has become of the handle since.
  if (handle.head().dispatch != station_.own_box().label().dispatch) {
    report(station_.health, Fault::bad_handle, shape_.rank);
  }
  const std::size_t tokens = handle.tokens_by_box()[0];
  const std::size_t row_bytes = shape_.row_bytes();
  const bool streaming = tokens * row_bytes > Station::most_cached_bytes;
  std::ranges::fill(taken_, 0);
  for (std::size_t token = 0; token < tokens; ++token) {
    host::sum_rows(station_.crossing ? job_terms(call, handle, token) : host_terms(call, handle, token), shape_.type,
                   {static_cast<std::byte*>(call.output) + token * row_bytes, row_bytes}, streaming);
  }
  if (streaming) host::finish_streaming();
}

}  // namespace weft::moe::cpu
