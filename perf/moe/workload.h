#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "weft/moe.h"

namespace weft::perf {

using Bytes = std::vector<std::byte>;

enum class Routing : std::uint8_t {
  uniform,     ///< distinct experts, all equally likely
  skewed,      ///< distinct experts by Zipf's law: the nth most popular is 1/n as likely as the first
  one_expert,  ///< every token's first choice is the same expert, and it has no other
  repeated,    ///< every choice of every token is the same expert
  ragged,      ///< with -1s and duplicates, and with tokens that choose nothing
};

/// The inputs of one dispatch on all ranks. They follow from the seeds, so any rank can make any other's.
struct MoeWorkload {
  MoeOptions options;
  std::vector<std::size_t> tokens;  ///< of each rank
  Routing routing = Routing::uniform;
  std::uint32_t routing_seed = 1;
  std::uint32_t data_seed = 1;  ///< of the tokens and the weights
  /// Some blocks of the tokens are all zeros or subnormal, or hold a NaN, an infinity or the largest number.
  bool has_special_values = false;
  bool has_weights = true;  ///< otherwise they are all 1

  // As in `MoeDispatch`. Codes and scales that are quantised already are random bytes.
  Quantization quantization = Quantization::none;
  bool is_quantized = false;
  std::optional<std::size_t> scale_bytes{};

  std::vector<int> table{};  ///< as `Moe::place` takes it; empty for a new Moe's
  std::vector<int> hosts{};  ///< the host of each rank, numbered from 0; empty for one host

  [[nodiscard]] int ranks() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] int slots() const;
  [[nodiscard]] int host_of(int rank) const { return hosts.empty() ? 0 : hosts[rank]; }
  [[nodiscard]] int host_count() const;

  // The bytes of one token.
  [[nodiscard]] std::size_t row_bytes() const { return options.hidden * size_of(options.type); }
  [[nodiscard]] std::size_t token_code_bytes() const;
  [[nodiscard]] std::size_t token_scale_bytes() const;

  // One rank's arguments.
  [[nodiscard]] Bytes input(int rank) const;
  [[nodiscard]] Bytes input_scales(int rank) const;  ///< empty unless `is_quantized`
  [[nodiscard]] std::vector<std::int32_t> expert_ids(int rank) const;
  [[nodiscard]] std::vector<float> weights(int rank) const;

  /// One token before it is quantised, in `row_bytes()`.
  void write_token(int rank, std::size_t token, std::byte* row) const;
  /// One token that `is_quantized`.
  void write_codes(int rank, std::size_t token, std::byte* codes) const;
  void write_scales(int rank, std::size_t token, std::byte* scales) const;
  [[nodiscard]] float weight(int rank, std::size_t token, int choice) const;

  /// A table with every expert in a random slot. Most of the spare slots hold replicas, and the others nothing.
  [[nodiscard]] std::vector<int> shuffled_table(std::uint32_t seed) const;
};

/// Different token counts up to `most`. Rank 0 has that many, and rank 1 none.
std::vector<std::size_t> uneven_tokens(int ranks, std::size_t most);

}  // namespace weft::perf
