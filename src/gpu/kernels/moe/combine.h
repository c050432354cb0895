#pragma once

// A combine. Sending blocks add up each token's rows, and write the sum to the rank that serves the token's source.
// Receiving waves add up those sums as they arrive. A platform's header must be included first.

#include "gpu/kernels/moe/mail.h"
#include "gpu/kernels/moe/sum.h"

namespace weft::gpu {

class MoeCombination {
 public:
  WEFT_DEVICE MoeCombination(const MoeCombineLaunch& launch, const MoeMail& mail)
      : launch_{launch},
        tables_{launch.call.tables},
        mail_{mail},
        handle_{mail.open_handle()},
        shift_{launch.call.chunk_shift(handle_.most_tokens)},
        own_tokens_{mail.tokens_in(handle_, tables_.rank)} {
    if (own_tokens_ <= launch.call.tokens) return;
    mail.report(plan::MoeFault::Kind::bad_token_count, tables_.rank, launch.call.tokens,
                static_cast<std::int32_t>(own_tokens_));
  }

  /// If not, that has been reported. The rank then sends nothing, so that no other takes the call to have succeeded.
  [[nodiscard]] WEFT_DEVICE bool is_sound() const {
    return handle_.owner == tables_.owner && own_tokens_ <= launch_.call.tokens;
  }

  /// For all threads. A block takes the same chunk of all sources at once, and so loads all links alike.
  WEFT_DEVICE void send(MoeCrew& crew) const {
    if (!crew.start(mail_.may_send() && is_sound())) return;
    if (mail_.block() == 0 && wave_in_block() == MoeCrew::workers) {
      WEFT_ROLLED
      for (std::uint32_t guest = 0; guest < tables_.served_count; ++guest)
        mail_.send_headers(guest, 0, handle_.dispatch);
    }
    const std::uint32_t ranks = tables_.ranks;
    const std::uint32_t step = launch_.call.senders;
    // A chunk has an item for each worker at least. Where tokens are few the last row's time counts, so it has more.
    const std::uint32_t parts =
        device::uniform((MoeCrew::workers - 1) / (ranks << shift_) + (handle_.most_tokens <= moe_few_tokens ? 2 : 1));
    crew.run(
        launch_.call.context, share_of(chunks_of(handle_.most_tokens, shift_), mail_.block(), step),
        (ranks << shift_) * parts,
        [&](std::uint32_t chunk, std::uint32_t item) WEFT_INLINE {
          const std::uint32_t within = device::uniform(item / ranks);
          const std::uint32_t token = (mail_.block() + chunk * step) << shift_ | (within & ((1U << shift_) - 1));
          send_sum(item - within * ranks, token, within >> shift_, parts, crew);
        },
        [&](std::uint32_t chunk) WEFT_INLINE {
          WEFT_ROLLED
          for (std::uint32_t source = thread_in_wave(); source < ranks; source += wave_threads) {
            mail_.send_flag(fetch(tables_.servers + source), mail_.block() + chunk * step);
          }
        });
  }

  /// For all threads. Only the headers show that every rank has the same call and handle, and has finished the last.
  WEFT_DEVICE void await_headers() const {
    if (mail_.block() != 0 || launch_.call.crosses_hosts != 0) return;
    WEFT_ROLLED
    for (std::uint32_t source = device::thread(); source < tables_.ranks; source += moe_block_threads) {
      static_cast<void>(mail_.await_header(fetch(tables_.servers + source), handle_.dispatch));
    }
  }

  /// For all threads. Sets the lengths of the messages that are to cross between hosts. None is empty, so that ranks
  /// with different handles always notice.
  WEFT_DEVICE void write_envelopes() const {
    if (mail_.block() != 0 || tables_.hosts == 1 || launch_.call.crosses_hosts != 0) return;
    WEFT_ROLLED
    for (std::uint32_t i = device::thread(); i < mail_.messages(); i += moe_block_threads) {
      const std::uint32_t* tokens =
          i < tables_.hosts ? words(tables_.handle.crossed_tokens) + i
                            : words(tables_.handle.tokens) + fetch(tables_.served + (i - tables_.hosts + 1));
      const std::uint64_t bytes =
          std::uint64_t{lesser(fetch(tokens), tables_.max_tokens)} * launch_.call.message_stride;
      put(&mail_.envelope(i)->size, {bytes != 0 ? bytes : pack_bytes, handle_.dispatch});
    }
  }

  /// For all threads. Two waves share each token, or as many as give each wave two items.
  WEFT_DEVICE void receive() const {
    const std::uint32_t blocks = launch_.call.receivers;
    const std::uint32_t waves = blocks * moe_block_waves;
    const std::uint32_t sources = launch_.call.crosses_hosts != 0 ? 1 : tables_.served_count;
    const std::uint32_t tokens = sources * handle_.most_tokens;
    const std::uint32_t parts =
        device::uniform(lesser(2 * waves / (tokens + 1) + 2, Total::tiles_of(tables_.row_bytes)));
    WEFT_ROLLED
    for (std::uint32_t item = wave_in_block() * blocks + mail_.block(); item < tokens * parts; item += waves) {
      const std::uint32_t whole = device::uniform(item / parts);
      const std::uint32_t token = device::uniform(whole / sources);
      if (!receive_sum(whole - token * sources, token, item - whole * parts, parts)) return;
    }
  }

 private:
  /// A rank has few of a token's rows, but many ranks have some.
  using Partial = RowSum<4, 2, true>;
  using Total = RowSum<2, 8, false>;
  static constexpr std::uint32_t none = UINT32_MAX;

  [[nodiscard]] WEFT_DEVICE const std::uint32_t* words(std::uint64_t array, std::uint32_t source = 0) const {
    return mail_.words(launch_.call.handle, array, source);
  }
  /// What one of the handle's arrays has for this thread's choice.
  [[nodiscard]] WEFT_DEVICE std::uint32_t choice_in(const std::uint32_t* array, std::uint32_t token) const {
    const std::uint32_t choice = thread_in_wave();
    return choice < tables_.top_k ? fetch(array + (token << tables_.choice_shift) + choice) : none;
  }
  WEFT_DEVICE void store_value(std::uint64_t values, float value) const {
    device::Span{values, 4 * tables_.top_k}.store(4 * thread_in_wave(), numeric::bits_of(value));
  }

  WEFT_DEVICE void send_sum(std::uint32_t source, std::uint32_t token, std::uint32_t part, std::uint32_t parts,
                            MoeCrew& crew) const {
    const MoeServer server = device::constant(tables_.servers + source);
    if (token >= mail_.tokens_in(handle_, source)) return;
    const std::uint64_t to = uniform(mail_.row(tables_.out_rows, server.local_rank, server.guest, token));
    const std::uint32_t row = choice_in(words(tables_.handle.rows, source), token);
    const bool has_row = row < launch_.call.row_capacity;
    if (!has_row && row != none) {
      const std::uint32_t* number = words(tables_.handle.numbers) + source * tables_.max_tokens + token;
      mail_.report(plan::MoeFault::Kind::no_row, source, tables_.hosts > 1 ? fetch(number) : token,
                   static_cast<std::int32_t>(launch_.call.row_capacity));
    }
    crew.note_mistake_if(!has_row && row != none);
    const MoeTerms terms{device::first_threads_where(has_row),
                         address_of(launch_.rows) + std::uint64_t{row} * tables_.row_bytes,
                         has_row && launch_.row_weights != nullptr ? fetch(launch_.row_weights + row) : 1};
    if (terms.threads == 0) return;
    if (launch_.returns_values != 0 && part == 0) {
      store_value(to + tables_.row_bytes, has_row ? fetch(launch_.row_values + row) : 0);
    }
    Partial::store(terms, tables_.type, to, tables_.row_bytes, part, parts);
  }

  /// The sums of the host's ranks for a token, once they are there.
  [[nodiscard]] WEFT_DEVICE bool await_ranks_sums(std::uint32_t guest, std::uint32_t token, MoePlace place,
                                                  MoeTerms& terms) const {
    const bool is_here = place.host == tables_.host;
    const std::uint32_t local_rank = is_here ? place.local_rank : 0;
    terms.address = is_here ? mail_.row(tables_.in_rows, local_rank, guest, token) : 0;
    terms.threads = first_of_each(device::first_threads_where(is_here), is_here ? local_rank : none);
    const bool waits = thread_in_wave() < plan::moe_max_top_k && (terms.threads >> thread_in_wave() & 1) != 0;
    if (device::any_in_wave(waits &&
                            !mail_.await_chunk(fetch(tables_.neighbours + local_rank), guest, token >> shift_))) {
      return false;
    }
    device::acquire();
    return true;
  }

  /// Those of the hosts. This host's lies at the token's own number.
  WEFT_DEVICE void find_hosts_sums(std::uint32_t token, MoePlace place, MoeTerms& terms) const {
    const std::uint32_t entry = choice_in(words(tables_.handle.crossings), token);
    const bool is_first = entry != MoeEntry::none && place.host != MoePlace::nowhere;
    terms.threads = device::first_threads_where(is_first);
    const std::uint32_t row =
        place.host == tables_.host ? token : lesser(MoeEntry::position_of(entry), tables_.max_tokens - 1);
    WEFT_ROLLED
    for (std::uint32_t left = terms.threads; left != 0; left &= left - 1) {
      const std::uint32_t first = device::lowest_bit(left);
      const std::uint32_t host = device::value_of(first, place.host);
      const std::uint64_t address = mail_.message(host, device::value_of(first, row));
      if (place.host == host) terms.address = address;
    }
  }

  /// Returns false if the call has failed.
  [[nodiscard]] WEFT_DEVICE bool receive_sum(std::uint32_t guest, std::uint32_t token, std::uint32_t part,
                                             std::uint32_t parts) const {
    if (token >= mail_.tokens_in(handle_, device::constant(tables_.served + guest))) return true;
    const std::uint32_t slot = choice_in(words(tables_.handle.slots, guest), token);
    const MoePlace place = slot < tables_.slot_count * tables_.ranks ? fetch(&tables_.slots[slot].first) : MoePlace{};
    MoeTerms terms{};
    if (launch_.call.crosses_hosts != 0) {
      find_hosts_sums(token, place, terms);
    } else if (!await_ranks_sums(guest, token, place, terms)) {
      return false;
    }

    const std::uint32_t bytes = tables_.row_bytes;
    const bool is_last = tables_.hosts == 1 || launch_.call.crosses_hosts != 0;
    const std::uint64_t to = is_last      ? address_of(launch_.output) + std::uint64_t{token} * bytes
                             : guest == 0 ? mail_.message(tables_.host, token)
                                          : mail_.guests_message(guest, token);
    if (launch_.returns_values != 0 && part == 0) {
      const std::uint64_t value = terms.address + bytes + 4 * thread_in_wave();
      store_value(is_last ? address_of(launch_.values + token * tables_.top_k) : to + bytes,
                  terms.address != 0 ? device::load<float>(pointer_to(value)) : 0);
    }
    Total::store(terms, tables_.type, to, bytes, part, parts);
    return true;
  }

  const MoeCombineLaunch& launch_;
  const MoeTables& tables_;
  const MoeMail& mail_;
  MoeHandle handle_;
  std::uint32_t shift_;  ///< of all sources' chunks
  std::uint32_t own_tokens_;
};

WEFT_DEVICE inline void run_moe_combine(const MoeCombineLaunch& launch, MoeCrew& crew) {
  const std::uint32_t block = launch.call.first_block + device::block();
  Stopwatch watch{block == launch.call.last_block ? launch.call.timing : nullptr};
  const MoeMail mail{launch.call, block};
  const MoeCombination combination{launch, mail};
  if (block < launch.call.senders) {
    combination.send(crew);
    mail.count_call();
  } else {
    device::barrier();
    if (launch.call.crosses_hosts == 0) mail.count_call();
    combination.write_envelopes();
    combination.await_headers();
    if (combination.is_sound()) combination.receive();
  }
  mail.check_halves(block < launch.call.senders);
  if (device::thread() == 0) watch.stop();
}

}  // namespace weft::gpu
