#pragma once

// How a block finds what the host's ranks send each other in a call, and waits for it. A platform's header must be
// included first.
//
// Calls take two buffers in turn, and need no credits: a rank sends call n + 2 after it has had every local rank's
// header of call n + 1, which that rank sent after it had finished with call n.

#include "gpu/kernels/moe/crew.h"

namespace weft::gpu {

/// For memory that the caches may keep.
template <typename T>
WEFT_DEVICE inline T fetch(const T* at) {
  T value;
  __builtin_memcpy(&value, device::global(at), sizeof value);
  return value;
}

template <typename T>
WEFT_DEVICE inline void put(T* at, const T& value) {
  __builtin_memcpy(device::global(at), &value, sizeof value);
}

/// Of `chunks`, those that a block has which takes `first` and every `step`th after it.
WEFT_DEVICE inline std::uint32_t share_of(std::uint32_t chunks, std::uint32_t first, std::uint32_t step) {
  return device::uniform((left_of(chunks, first) + step - 1) / step);
}

WEFT_DEVICE inline std::uint32_t chunks_of(std::uint32_t tokens, std::uint32_t shift) {
  return (tokens + (1U << shift) - 1) >> shift;
}

/// Of the threads in `pending`, those whose `key` no lower one has. Such threads hold a token's choices.
WEFT_DEVICE inline std::uint32_t first_of_each(std::uint32_t pending, std::uint32_t key) {
  std::uint32_t firsts = 0;
  WEFT_ROLLED
  while (pending != 0) {
    const std::uint32_t first = device::lowest_bit(pending);
    firsts |= 1U << first;
    pending &= ~device::first_threads_where(key == device::value_of(first, key));
  }
  return firsts;
}

class MoeMail {
 public:
  /// `block` is the block's number within its call.
  WEFT_DEVICE MoeMail(const MoeLaunch& launch, std::uint32_t block)
      : launch_{launch},
        tables_{launch.tables},
        counts_{block < launch.senders ? tables_.calls->sent : tables_.calls->received},
        block_{block < launch.senders ? block : block - launch.senders},
        blocks_{block < launch.senders ? launch.senders : launch.receivers},
        call_{device::loaded_now(device::constant(counts_ + block_)) + 1} {}

  /// Among the senders, or among the receivers.
  [[nodiscard]] WEFT_DEVICE std::uint32_t block() const { return block_; }
  [[nodiscard]] WEFT_DEVICE std::uint32_t call() const { return static_cast<std::uint32_t>(call_); }

  /// For thread 0. What a failed transfer or kernel has left in the messages between hosts must go no further.
  [[nodiscard]] WEFT_DEVICE bool may_send() const {
    if (device::constant(&tables_.calls->has_failed) != 0) return false;
    return tables_.hosts == 1 || device::thread() != 0 || device::load_relaxed(&launch_.context.status->stop) == 0;
  }

  /// For all threads, after a barrier. Other calls may have more blocks, so each block also counts for some that this
  /// call lacks.
  WEFT_DEVICE void count_call() const {
    const std::uint32_t word = block_ + device::thread() * blocks_;
    if (word < moe_max_blocks) *device::global(counts_ + word) = call_;
  }

  /// For all threads. Graphs of single halves can be replayed in an order that the host would have refused.
  WEFT_DEVICE void check_halves(bool sends) const {
    if (block_ != 0 || device::thread() != 0 || launch_.crosses_hosts != 0) return;
    if (sends && fetch(&tables_.calls->is_open) != 0) report(plan::MoeFault::Kind::missing_half, tables_.rank);
    if (launch_.is_one_half != 0) put(&tables_.calls->is_open, sends ? 1U : 0U);
  }

  // Addresses

  [[nodiscard]] WEFT_DEVICE std::uint64_t box(const std::byte* boxes, std::uint32_t guest) const {
    return address_of(boxes) + std::uint64_t{2 * guest + call() % 2} * tables_.box.bytes;
  }
  /// `rows` is one of the tables' two.
  [[nodiscard]] WEFT_DEVICE std::uint64_t row(std::byte* const* rows, std::uint32_t local_rank, std::uint32_t guest,
                                              std::uint32_t token) const {
    const std::uint32_t shift = tables_.route_shift;
    return address_of(fetch(rows + (local_rank << shift | (token & ((1U << shift) - 1))))) +
           (call() % 2 != 0 ? tables_.turn_bytes : 0) +
           std::uint64_t{guest * tables_.route_rows + (token >> shift)} * launch_.stride;
  }
  [[nodiscard]] WEFT_DEVICE std::uint64_t message(std::uint32_t host, std::uint32_t row = 0) const {
    return address_of(tables_.messages) + host * tables_.message_bytes + std::uint64_t{row} * launch_.message_stride;
  }
  [[nodiscard]] WEFT_DEVICE std::uint64_t guests_message(std::uint32_t guest, std::uint32_t row = 0) const {
    return message(tables_.hosts + guest - 1, row);
  }
  [[nodiscard]] WEFT_DEVICE MoeEnvelope* envelope(std::uint32_t number) const {
    return pointer_to<MoeEnvelope>(message(number)) - 1;
  }
  [[nodiscard]] WEFT_DEVICE std::uint32_t messages() const { return tables_.hosts + tables_.served_count - 1; }

  // The handle

  template <typename Byte>
  [[nodiscard]] WEFT_DEVICE std::uint32_t* words(Byte* handle, std::uint64_t array, std::uint32_t source = 0) const {
    return pointer_to<std::uint32_t>(address_of(handle) + array) + std::uint64_t{source} * tables_.choice_room;
  }
  /// Checks the launch's handle, and gives its start. One of another owner has no tokens.
  [[nodiscard]] WEFT_DEVICE MoeHandle open_handle() const {
    MoeHandle handle = device::constant(reinterpret_cast<const MoeHandle*>(launch_.handle));
    if (handle.owner != tables_.owner) report(plan::MoeFault::Kind::bad_handle, tables_.rank);
    handle.most_tokens = handle.owner == tables_.owner ? lesser(handle.most_tokens, tables_.max_tokens) : 0;
    return handle;
  }
  [[nodiscard]] WEFT_DEVICE std::uint32_t tokens_in(const MoeHandle& handle, std::uint32_t source) const {
    return lesser(device::constant(words(launch_.handle, tables_.handle.tokens) + source), handle.most_tokens);
  }

  // Signals

  /// Also stops the communicator's other blocks. One mistake can cause others, so an earlier report stays.
  WEFT_DEVICE void report(plan::MoeFault::Kind kind, std::uint32_t rank, std::uint32_t token = 0,
                          std::int32_t value = 0) const {
    HostStatus* status = launch_.context.status;
    fail();
    if (device::load_relaxed(&status->moe_fault) != 0) return;
    device::store_relaxed(&status->moe_fault,
                          __builtin_bit_cast(std::uint64_t, (plan::MoeFault{kind, rank, token, value})));
    device::store_relaxed(&status->stop, 1U);
  }

  /// For a whole wave.
  WEFT_DEVICE void send_headers(std::uint32_t guest, std::uint32_t tokens, std::uint32_t dispatch) const {
    const MoeHeader header{call_, tokens, dispatch, launch_.signature};
    to_all(guest, 0, __builtin_bit_cast(std::uint64_t, header));
  }
  WEFT_DEVICE void send_flags(std::uint32_t guest, std::uint32_t chunk) const {
    to_all(guest, tables_.box.flags + 8 * chunk, call_);
  }
  WEFT_DEVICE void send_flag(const MoeServer& to, std::uint32_t chunk) const {
    device::store_relaxed(pointer_to<std::uint64_t>(box(to.out_boxes, to.guest) + tables_.box.flags) + chunk, call_);
  }

  /// Returns the source's tokens, or 0 if the wait has failed.
  [[nodiscard]] WEFT_DEVICE std::uint32_t await_header(const MoeServer& from, std::uint32_t dispatch) const {
    const auto* word = pointer_to<std::uint64_t>(box(from.in_boxes, from.guest));
    const MoeHeader own{call_, 0, dispatch, launch_.signature};
    MoeHeader header{};
    if (!await_server(from, [&]() WEFT_INLINE {
          header = __builtin_bit_cast(MoeHeader, device::load_relaxed(word));
          return header.call == own.call;
        })) {
      return 0;
    }
    if (header.signature == own.signature && header.dispatch == own.dispatch) {
      return lesser<std::uint32_t>(header.tokens, tables_.max_tokens);
    }
    if (header.signature != own.signature) {
      report_fault(launch_.context.status, {.rank = from.rank}, Fault::mismatch);
    } else {
      report(plan::MoeFault::Kind::other_handle, from.rank);
    }
    fail();
    return 0;
  }
  [[nodiscard]] WEFT_DEVICE bool await_chunk(const MoeServer& from, std::uint32_t guest, std::uint32_t chunk) const {
    const auto* flag = pointer_to<std::uint64_t>(box(from.in_boxes, guest) + tables_.box.flags) + chunk;
    return await_server(from, [&]() WEFT_INLINE { return device::load_relaxed(flag) == call_; });
  }

 private:
  WEFT_DEVICE void fail() const { *device::global(&tables_.calls->has_failed) = 1; }

  template <typename Ready>
  WEFT_DEVICE bool await_server(const MoeServer& from, const Ready& ready) const {
    if (await(launch_.context.status, {.gone = from.gone, .rank = from.rank}, ready)) return true;
    fail();
    return false;
  }

  WEFT_DEVICE void to_all(std::uint32_t guest, std::uint32_t offset, std::uint64_t word) const {
    WEFT_ROLLED
    for (std::uint32_t to = thread_in_wave(); to < tables_.local_ranks; to += wave_threads) {
      device::store_relaxed(pointer_to<std::uint64_t>(box(fetch(&tables_.neighbours[to].out_boxes), guest) + offset),
                            word);
    }
  }

  const MoeLaunch& launch_;
  const MoeTables& tables_;
  std::uint64_t* counts_;
  std::uint32_t block_;
  std::uint32_t blocks_;
  std::uint64_t call_;
};

}  // namespace weft::gpu
