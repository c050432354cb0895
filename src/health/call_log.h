#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <string>
#include <vector>

#include "plan/collective.h"

namespace weft::health {

/// What ranks must agree about in a call, and which call it is. Plain bytes.
struct CallRecord {
  /// The first are those of plan::Collective.
  enum class Kind : std::uint8_t {
    barrier = plan::collective_names.size(),
    split,
    suspend,
    resume,
    moe_set_up,
    moe_dispatch,
    moe_combine,
    send,
    receive
  };
  static constexpr std::size_t kinds = static_cast<std::size_t>(Kind::receive) + 1;

  /// From 1, among the communicator's collectives or among a pair's transfers in one direction. Calls that are captured
  /// in graphs are counted apart, since ranks may put other calls between them in different places.
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  std::uint32_t digest = 0;  ///< of this call and of all that are counted before it
  std::int32_t other = 0;    ///< the root, the peer, the hidden size of an AllReduce with an RMSNorm, or a Moe's number
  Kind kind{};
  std::uint8_t type = 0;
  std::uint8_t op = 0;  ///< for a Moe, its `plan::MoeForm`
  std::uint8_t compression = 0;
  bool on_gpu = false;
  bool captured = false;
  /// Whether the rank has captured a call by now. Replays are not counted, and another rank may make the same calls
  /// without a graph, so equal numbers then need not mean the same call.
  bool follows_capture = false;
  bool tagged = false;  ///< such transfers meet in any order, so their numbers say nothing about a peer's

  [[nodiscard]] bool is_transfer() const { return kind >= Kind::send; }
  /// Such a call's count is that of one token's bytes, since ranks may have different numbers of tokens.
  [[nodiscard]] bool moves_tokens() const { return kind == Kind::moe_dispatch || kind == Kind::moe_combine; }
  [[nodiscard]] bool reduces() const {
    return kind < Kind::barrier && plan::reduces(static_cast<plan::Collective>(kind));
  }
  /// 0 without an RMSNorm.
  [[nodiscard]] std::int32_t hidden() const {
    return kind == static_cast<Kind>(plan::Collective::all_reduce) ? other : 0;
  }
  /// Calls that only copy may describe the same bytes in different types.
  [[nodiscard]] bool type_matters() const { return reduces() || compression != 0; }
  [[nodiscard]] std::uint64_t bytes() const { return count * size_of(static_cast<DataType>(type)); }

  /// The bytes from `kind` on, without `follows_capture`, as one word.
  [[nodiscard]] std::uint64_t traits() const {
    const auto at = [](auto field, int byte) { return static_cast<std::uint64_t>(field) << 8 * byte; };
    return at(kind, 0) | at(type, 1) | at(op, 2) | at(compression, 3) | at(on_gpu, 4) | at(captured, 5) | at(tagged, 7);
  }

  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] std::string_view type_name() const;
  [[nodiscard]] std::string_view op_name() const;
  /// What the `op` of a call that moves tokens says.
  [[nodiscard]] std::string form_name() const;
  /// As in "all_reduce #118 (sum of 4096 float32 on the CPU)".
  [[nodiscard]] std::string describe() const;
};

/// A rank's last calls. One thread at a time adds to it, without a lock, and any may read.
class CallLog {
 public:
  static constexpr std::size_t capacity = 1024;

  explicit CallLog(int ranks) : transfers_(std::size_t{4} * ranks) {}

  /// Give the call its number, and return the signature for its messages.
  ///
  /// On the GPU that depends on the call alone, since a graph's kernel must match a peer's however that was launched.
  /// On the CPU it covers the earlier calls there too, so that a message left over from ranks that disagreed is never
  /// taken for part of a later call.
  [[gnu::always_inline]] std::uint32_t add_collective(CallRecord& call, std::uint64_t bytes) {
    // The kind, the operation, the compression and the side, and perhaps the type.
    const std::uint64_t how = call.traits() & (call.type_matters() ? 0xff'ffff'ffff : 0xff'ffff'00ff);
    return add(call, bytes, collectives_[call.captured], how | static_cast<std::uint64_t>(call.other) << 40);
  }
  std::uint32_t add_transfer(CallRecord& call, std::uint64_t bytes) {
    if (call.tagged) return add(call, bytes, tagged_, 0);
    const int queue = 4 * call.other + (call.kind == CallRecord::Kind::send ? 2 : 0) + call.captured;
    return add(call, bytes, transfers_[queue], call.on_gpu);
  }

  [[nodiscard]] std::uint64_t added() const { return added_.load(std::memory_order_acquire); }
  /// Oldest first.
  [[nodiscard]] std::vector<CallRecord> last(std::size_t most = capacity) const;

 private:
  struct Sequence {
    std::uint64_t calls = 0;
    std::array<std::uint64_t, 2> digests{};  ///< of those on the CPU, and on the GPU
  };

  static std::uint64_t mix(std::uint64_t before, std::uint64_t bytes, std::uint64_t terms) {
    const std::uint64_t mixed = ((before + 1 + bytes * 0x9e37'79b9'7f4a'7c15) ^ terms) * 0xbf58'476d'1ce4'e5b9;
    return mixed ^ mixed >> 29;
  }

  [[gnu::always_inline]] std::uint32_t add(CallRecord& call, std::uint64_t bytes, Sequence& sequence,
                                           std::uint64_t terms) {
    const std::uint64_t chained = mix(sequence.digests[call.on_gpu], bytes, terms);
    const std::uint64_t digest = (chained + sequence.digests[!call.on_gpu]) >> 32;
    sequence.digests[call.on_gpu] = chained;
    has_captured_ = has_captured_ || call.captured;
    call.number = ++sequence.calls;

    // The record's bytes, put together in registers: a wide load would wait for the narrow stores before it.
    static_assert(std::endian::native == std::endian::little);
    static_assert(offsetof(CallRecord, other) == 20 && offsetof(CallRecord, kind) == 24 &&
                  offsetof(CallRecord, follows_capture) == 30);
    const std::array words{call.number, call.count, digest | static_cast<std::uint64_t>(call.other) << 32,
                           call.traits() | static_cast<std::uint64_t>(has_captured_) << 48};

    // These are release stores. A reader that sees any of the new words therefore also sees a count from which it can
    // tell that the old entry has been overwritten.
    const std::uint64_t index = added_.load(std::memory_order_relaxed);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < words.size(); ++i) {
      ring_[index % capacity][i].store(words[i], std::memory_order_release);
    }
    added_.store(index + 1, std::memory_order_release);
    __builtin_prefetch(&ring_[(index + 2) % capacity], 1);
    return static_cast<std::uint32_t>((call.on_gpu ? mix(0, bytes, terms) : chained) >> 32);
  }

  std::atomic<std::uint64_t> added_{0};
  bool has_captured_ = false;
  std::array<Sequence, 2> collectives_;
  std::vector<Sequence> transfers_;
  Sequence tagged_;
  std::array<std::array<std::atomic<std::uint64_t>, 4>, capacity> ring_{};
};

}  // namespace weft::health
