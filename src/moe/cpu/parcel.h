#pragma once

// The forms in which tokens and their sums lie in shared memory and cross the network.

#include "moe/cpu/routes.h"

namespace weft::moe::cpu {

/// Says what a box holds.
struct Label {
  std::uint64_t dispatch;  ///< the number of the dispatch that has chosen the tokens' slots
  std::uint32_t tokens;
  std::uint32_t signature;
};

/// Room for one rank's tokens, or for the answers to them, behind a label.
struct Box {
  /// So that the contents start a cache line.
  static constexpr std::size_t label_bytes = 64;

  [[nodiscard]] Label& label() const { return *reinterpret_cast<Label*>(start); }
  [[nodiscard]] std::byte* contents() const { return start + label_bytes; }

  /// Of a box that holds any parcel, or any answers with so many sums for each token.
  static std::size_t bytes_for(const Shape& shape, std::size_t sums);

  std::byte* start;
};

/// Tokens on their way to experts. It has no gaps, so that it crosses the network in one piece.
struct Parcel {
  /// What travels with a token beside its codes and scales.
  static std::size_t routing_bytes(const Shape& shape) {
    return shape.top_k * (sizeof(float) + sizeof(Slot)) + sizeof(std::uint16_t);
  }

  /// The box's label must have the number of tokens.
  Parcel(Box box, const Shape& shape, std::size_t code_bytes)
      : tokens{box.label().tokens},
        codes{box.contents()},
        weights{reinterpret_cast<float*>(codes + tokens * code_bytes)},
        slots{reinterpret_cast<Slot*>(weights + tokens * shape.top_k)},
        numbers{reinterpret_cast<std::uint16_t*>(slots + tokens * shape.top_k)},
        scales{reinterpret_cast<std::byte*>(numbers + tokens)} {}

  std::size_t tokens;
  std::byte* codes;
  float* weights;
  Slot* slots;
  std::uint16_t* numbers;  ///< of the tokens, among all of their rank's
  std::byte* scales;
};

/// The sums that come back for a parcel's tokens, and the values of their choices. The first sums of all tokens lie
/// together, then the second ones, and so on, so that routings with few sums for a token touch few pages.
class Answers {
 public:
  Answers(Box box, const Shape& shape, std::size_t tokens, std::size_t sums)
      : values{reinterpret_cast<float*>(box.contents() + sums * tokens * shape.row_bytes())},
        sums_{box.contents()},
        tokens_{tokens},
        row_bytes_{shape.row_bytes()} {}

  [[nodiscard]] std::span<std::byte> sum(std::size_t index, std::size_t place = 0) const {
    return {sums_ + (place * tokens_ + index) * row_bytes_, row_bytes_};
  }

  float* values;

 private:
  std::byte* sums_;
  std::size_t tokens_;
  std::size_t row_bytes_;
};

/// A quantised token with its scales is no longer than a plain one.
inline std::size_t Box::bytes_for(const Shape& shape, std::size_t sums) {
  constexpr std::size_t page_bytes = 4096;
  const std::size_t bytes = label_bytes + shape.max_tokens * (sums * shape.row_bytes() + Parcel::routing_bytes(shape));
  return (bytes + page_bytes - 1) / page_bytes * page_bytes;
}

}  // namespace weft::moe::cpu
