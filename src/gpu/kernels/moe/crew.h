#pragma once

// How the waves of a sending block share its chunks. A platform's header must be included first.
//
// Workers take items in turn, and the closer raises a chunk's flags when all its items have arrived. They meet at no
// barrier, so some always have stores on the links while others load or compute.

#include "gpu/kernels/moe/launch.h"
#include "gpu/kernels/signals.h"

namespace weft::gpu {

inline constexpr std::uint32_t moe_block_waves = moe_block_threads / wave_threads;

/// In the block's shared memory.
class MoeCrew {
 public:
  static constexpr std::uint32_t workers = moe_block_waves - 1;

  /// For all threads, before each `run`. They all get thread 0's `may_start`.
  [[nodiscard]] WEFT_DEVICE bool start(bool may_start) {
    if (device::thread() < workers) items_[device::thread()] = device::thread();
    if (device::thread() == 0) {
      next_item_ = workers;
      issued_items_ = 0;
      has_erred_ = 0;
      may_start_ = may_start ? 1 : 0;
    }
    device::barrier();
    return device::uniform(may_start_) != 0;
  }

  /// For a whole wave. After a mistake the block withholds its flags, so that no rank takes the call to have succeeded.
  WEFT_DEVICE void note_mistake_if(bool is_mistake) {
    if (device::any_in_wave(is_mistake)) device::store_shared(has_erred_, 1);
  }
  [[nodiscard]] WEFT_DEVICE bool has_erred() const { return device::load_shared_once(has_erred_) != 0; }

  /// For a worker, before its stores: waits until fewer than `ahead` earlier items have stores left. If all workers
  /// shared the links, all would finish together, and then leave the links idle while they load.
  WEFT_DEVICE void await_turn(std::uint32_t ahead) const {
    const std::uint32_t item = device::uniform(items_[wave_in_block()]);
    for (std::uint32_t polls = 1; item >= device::load_shared_once(issued_items_) + ahead; ++polls)
      device::back_off(polls);
  }

  /// For all threads. A wave calls `work` with a chunk and one of its items, and `announce` with a chunk.
  template <typename Work, typename Announce>
  WEFT_DEVICE void run(const Context& context, std::uint32_t chunks, std::uint32_t chunk_items, const Work& work,
                       const Announce& announce) {
    const std::uint32_t wave = wave_in_block();
    if (wave == workers) return close(context, chunks, chunk_items, announce);
    WEFT_ROLLED
    for (std::uint32_t item = wave, chunk = 0; item < chunks * chunk_items;) {
      while (item >= (chunk + 1) * chunk_items) ++chunk;
      work(chunk, item - chunk * chunk_items);
      take_number(issued_items_);
      device::finish_accesses();
      item = take_number(next_item_);
      device::store_shared(items_[wave], item);
    }
  }

 private:
  template <typename Announce>
  WEFT_DEVICE void close(const Context& context, std::uint32_t chunks, std::uint32_t chunk_items,
                         const Announce& announce) const {
    const std::uint32_t& word = items_[lesser(thread_in_wave(), workers - 1)];
    WEFT_ROLLED
    for (std::uint32_t chunk = 0; chunk < chunks;) {
      std::uint32_t item = 0;
      const auto is_open = [&]() WEFT_INLINE { return device::any_in_wave(item < (chunk + 1) * chunk_items); };
      for (std::uint32_t polls = 1; item = device::load_shared(word), is_open(); ++polls) device::back_off(polls);
      if (has_erred()) return;
      // One write-back serves all chunks that have ended meanwhile.
      if (must_release(context, true)) device::release();
      WEFT_ROLLED
      for (; chunk < chunks && !is_open(); ++chunk) announce(chunk);
    }
  }

  std::uint32_t items_[workers];  // NOLINT(modernize-avoid-c-arrays): no worker has an earlier one unfinished
  std::uint32_t next_item_;
  std::uint32_t issued_items_;  ///< whose stores are all on their way
  std::uint32_t has_erred_;
  std::uint32_t may_start_;
};

}  // namespace weft::gpu
