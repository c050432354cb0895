#include "perf/moe/workload.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "numeric/moe.h"

namespace weft::perf {
namespace {

constexpr std::uint32_t scrambled(std::uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85eb'ca6b;
  bits = (bits ^ bits >> 13) * 0xc2b2'ae35;
  return bits ^ bits >> 16;
}

enum class Purpose : std::uint8_t { elements, blocks, codes, scales, weights, ids, popularity, table };

/// A sequence of random numbers that can be read at any place.
class Noise {
 public:
  Noise(Purpose purpose, std::uint32_t seed, int rank = 0, std::size_t token = 0)
      : start_{scrambled(scrambled(scrambled(seed * 8 + static_cast<std::uint32_t>(purpose) + 1) + rank) +
                         static_cast<std::uint32_t>(token))} {}

  std::uint32_t operator[](std::size_t place) const {
    return scrambled(start_ + static_cast<std::uint32_t>(place) * 0x9e37'79b9);
  }
  std::uint32_t next() { return (*this)[place_++]; }

  void fill(std::byte* data, std::size_t bytes) const {
    for (std::size_t at = 0; at < bytes; ++at) data[at] = static_cast<std::byte>((*this)[at / 4] >> (at % 4 * 8));
  }
  void shuffle(std::vector<int>& items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[next() % left]);
  }

 private:
  std::uint32_t start_;
  std::size_t place_ = 0;
};

/// Of either sign, below 2 to the power of `top`, and spread over eight binades.
float number_from(std::uint32_t noise, int top) {
  return numeric::float_of((noise & 0x807f'ffff) | static_cast<std::uint32_t>(126 + top - (noise >> 23 & 7)) << 23);
}

/// Each span is a whole block of any format, so that it alone decides a scale.
void add_special_values(DataType type, const Noise& noise, std::span<float> span, std::uint32_t kind) {
  const bool is_half = type == DataType::float16;
  float& one = span[noise[kind] % span.size()];
  const auto multiply = [&](float factor) {
    for (float& value : span) value *= factor;
  };
  switch (kind % 12) {
    case 0: return multiply(0);
    case 1: return multiply(is_half ? 0x1p-18F : 0x1p-130F);
    case 2: one = numeric::float_of(numeric::float_nan); return;
    case 3: one *= numeric::float_of(numeric::float_infinity); return;
    case 4: one = is_half ? -65504.0F : -0x1.fep127F; return;
    case 5: one = -0.0F; return;
    default: return;
  }
}

/// Draws experts in proportion to their popularity.
class Popularity {
 public:
  explicit Popularity(const MoeWorkload& workload) : experts_(workload.options.experts) {
    std::iota(experts_.begin(), experts_.end(), 0);
    Noise{Purpose::popularity, workload.routing_seed}.shuffle(experts_);
    std::uint32_t sum = 0;
    for (std::uint32_t nth = 1; nth <= experts_.size(); ++nth) {
      sums_.push_back(sum += workload.routing == Routing::skewed ? (1U << 20) / nth : 1);
    }
  }

  [[nodiscard]] int favourite() const { return experts_.front(); }
  [[nodiscard]] int draw(Noise& noise) const {
    return experts_[std::ranges::upper_bound(sums_, noise.next() % sums_.back()) - sums_.begin()];
  }

 private:
  std::vector<int> experts_;
  std::vector<std::uint32_t> sums_;
};

/// `ids` are all -1 before.
void choose(const MoeWorkload& workload, const Popularity& popularity, Noise noise, std::span<std::int32_t> ids) {
  switch (workload.routing) {
    case Routing::one_expert: ids.front() = popularity.favourite(); return;
    case Routing::repeated: std::ranges::fill(ids, popularity.favourite()); return;
    case Routing::ragged:
      if (noise.next() % 8 == 0) return;
      for (std::int32_t& id : ids) {
        const std::uint32_t kind = noise.next() % 5;
        id = kind == 0 ? -1 : kind == 1 ? ids[noise.next() % ids.size()] : popularity.draw(noise);
      }
      return;
    case Routing::uniform:
    case Routing::skewed:
      for (std::size_t chosen = 0; chosen < std::min<std::size_t>(ids.size(), workload.options.experts);) {
        const int expert = popularity.draw(noise);
        if (std::ranges::find(ids, expert) == ids.end()) ids[chosen++] = expert;
      }
  }
}

}  // namespace

int MoeWorkload::slots() const { return options.slots != 0 ? options.slots : (options.experts - 1) / ranks() + 1; }

int MoeWorkload::host_count() const { return hosts.empty() ? 1 : *std::ranges::max_element(hosts) + 1; }

std::size_t MoeWorkload::token_code_bytes() const {
  if (quantization == Quantization::none) return row_bytes();
  return quantization == Quantization::mxfp4 ? options.hidden / 2 : options.hidden;
}

std::size_t MoeWorkload::token_scale_bytes() const {
  if (quantization == Quantization::none) return 0;
  return scale_bytes.value_or(numeric::is_mx(quantization) ? options.hidden / numeric::mx_block
                                                           : options.hidden / numeric::float8_block * sizeof(float));
}

Bytes MoeWorkload::input(int rank) const {
  const std::size_t bytes = is_quantized ? token_code_bytes() : row_bytes();
  Bytes all(tokens[rank] * bytes);
  for (std::size_t token = 0; token < tokens[rank]; ++token) {
    is_quantized ? write_codes(rank, token, &all[token * bytes]) : write_token(rank, token, &all[token * bytes]);
  }
  return all;
}

Bytes MoeWorkload::input_scales(int rank) const {
  const std::size_t bytes = is_quantized ? token_scale_bytes() : 0;
  Bytes all(tokens[rank] * bytes);
  for (std::size_t token = 0; token * bytes < all.size(); ++token) write_scales(rank, token, &all[token * bytes]);
  return all;
}

std::vector<std::int32_t> MoeWorkload::expert_ids(int rank) const {
  const Popularity popularity{*this};
  std::vector<std::int32_t> ids(tokens[rank] * options.top_k, -1);
  for (std::size_t token = 0; token < tokens[rank]; ++token) {
    choose(*this, popularity, {Purpose::ids, routing_seed, rank, token},
           std::span{ids}.subspan(token * options.top_k, options.top_k));
  }
  return ids;
}

std::vector<float> MoeWorkload::weights(int rank) const {
  std::vector<float> all;
  for (std::size_t token = 0; token < tokens[rank]; ++token) {
    for (int choice = 0; choice < options.top_k; ++choice) all.push_back(weight(rank, token, choice));
  }
  return all;
}

void MoeWorkload::write_token(int rank, std::size_t token, std::byte* row) const {
  const Noise elements{Purpose::elements, data_seed, rank, token};
  const Noise blocks{Purpose::blocks, data_seed, rank, token};
  numeric::with_compressible(options.type, [&]<typename Format>(Format) {
    std::array<float, numeric::float8_block> values{};
    std::array<typename Format::Bits, values.size()> bits{};
    for (std::size_t first = 0; first < options.hidden; first += values.size()) {
      const std::size_t count = std::min(values.size(), options.hidden - first);
      for (std::size_t block = 0; block < values.size(); block += numeric::mx_block) {
        const int top = static_cast<int>(blocks[first + block] % 8) - 3;
        for (std::size_t i = 0; i < numeric::mx_block; ++i) {
          values[block + i] = number_from(elements[first + block + i], top);
        }
      }
      if (has_special_values) add_special_values(options.type, blocks, {values.data(), count}, blocks[first + 1]);
      for (std::size_t i = 0; i < values.size(); ++i) bits[i] = Format::encode(values[i]);
      std::memcpy(row + first * sizeof bits[0], bits.data(), count * sizeof bits[0]);
    }
  });
}

void MoeWorkload::write_codes(int rank, std::size_t token, std::byte* codes) const {
  Noise{Purpose::codes, data_seed, rank, token}.fill(codes, token_code_bytes());
}

void MoeWorkload::write_scales(int rank, std::size_t token, std::byte* scales) const {
  Noise{Purpose::scales, data_seed, rank, token}.fill(scales, token_scale_bytes());
}

float MoeWorkload::weight(int rank, std::size_t token, int choice) const {
  return has_weights ? number_from(Noise{Purpose::weights, data_seed, rank, token}[choice], 1) : 1;
}

std::vector<int> MoeWorkload::shuffled_table(std::uint32_t seed) const {
  Noise noise{Purpose::table, seed};
  std::vector<int> experts(static_cast<std::size_t>(ranks()) * slots());
  for (int slot = 0; slot < std::ssize(experts); ++slot) {
    const int spare = slot - options.experts;
    experts[slot] = spare < 0 ? slot : spare % 4 == 3 ? -1 : static_cast<int>(noise.next() % options.experts);
  }
  noise.shuffle(experts);
  return experts;
}

std::vector<std::size_t> uneven_tokens(int ranks, std::size_t most) {
  std::vector<std::size_t> tokens(ranks);
  for (int rank = 0; rank < ranks; ++rank) tokens[rank] = rank == 1 ? 0 : most - most * rank / (ranks + 1);
  return tokens;
}

}  // namespace weft::perf
