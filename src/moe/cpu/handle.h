#pragma once

#include "moe/cpu/routes.h"

namespace weft::moe::cpu {

/// A view of the way back, in the application's memory. It has the slots of the tokens in the boxes that this rank
/// keeps, and the rows of the tokens that have arrived here. Box 0 is the rank's own, and its guests' follow.
class Handle {
 public:
  struct Format {
    explicit Format(const Routes& routes);

    std::size_t top_k;
    std::size_t max_tokens;
    std::size_t most_boxes;  ///< of any rank, so that all ranks' handles have one size
    std::size_t most_arrivals;
    std::uint64_t key;  ///< differs between Moes and between ranks
    // In bytes from the handle's start.
    std::size_t arrivals_at;
    std::size_t rows_at;
    std::size_t slots_at;
    std::size_t bytes;
  };

  struct Head {
    std::uint64_t digest;  ///< of the key and of all else that is in use
    std::uint64_t dispatch;
    std::uint64_t arrivals;
  };

  /// A token that has chosen a slot of this rank.
  struct Arrival {
    std::uint16_t source;
    std::uint16_t index;   ///< in its parcel
    std::uint16_t number;  ///< among all tokens of its rank
    std::uint16_t place;   ///< of this rank's sum, among those of this host's ranks
  };

  // In place of a choice's row.
  static constexpr std::int32_t elsewhere = -1;
  static constexpr std::int32_t shares_row = -2;  ///< with an earlier choice, in the layout `by_token`

  /// Only a dispatch that makes a handle writes through this.
  Handle(const void* memory, const Format& format)
      : start_{static_cast<std::byte*>(const_cast<void*>(memory))}, format_{format} {}

  [[nodiscard]] Head& head() const { return *at<Head>(0); }
  [[nodiscard]] std::span<std::uint32_t> tokens_by_box() const {
    return {at<std::uint32_t>(sizeof(Head)), format_.most_boxes};
  }
  [[nodiscard]] std::span<Slot> slots(std::size_t box) const {
    return {at<Slot>(format_.slots_at) + box * format_.max_tokens * format_.top_k,
            tokens_by_box()[box] * format_.top_k};
  }
  /// In the order of their ranks and numbers.
  [[nodiscard]] Arrival* arrivals() const { return at<Arrival>(format_.arrivals_at); }
  [[nodiscard]] std::span<std::int32_t> rows(std::size_t arrival) const {
    return {at<std::int32_t>(format_.rows_at) + arrival * format_.top_k, format_.top_k};
  }

  void seal() const { head().digest = digest(); }
  /// Whether it is as a dispatch with this format has left it. It may hold any bytes until this has said so.
  [[nodiscard]] bool is_sealed() const;

 private:
  template <typename T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(start_ + offset);
  }
  [[nodiscard]] std::uint64_t digest() const;

  std::byte* start_;
  const Format& format_;
};

}  // namespace weft::moe::cpu
