#include "perf/moe/reference.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "numeric/moe.h"

namespace weft::perf {
namespace {

using Values = std::vector<float>;

Values token_of(const MoeWorkload& workload, int rank, std::size_t token) {
  Values values(workload.options.hidden);
  numeric::with_compressible(workload.options.type, [&]<typename Format>(Format) {
    std::vector<typename Format::Bits> bits(values.size());
    workload.write_token(rank, token, reinterpret_cast<std::byte*>(bits.data()));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = Format::decode(bits[i]);
  });
  return values;
}

void encode(DataType type, const Values& values, std::byte* row) {
  numeric::with_compressible(type, [&]<typename Format>(Format) {
    std::vector<typename Format::Bits> bits(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) bits[i] = Format::encode(values[i]);
    std::memcpy(row, bits.data(), bits.size() * sizeof bits[0]);
  });
}

Values rounded(DataType type, Values values) {
  numeric::with_compressible(type, [&]<typename Format>(Format) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = Format::decode(Format::encode(values[i]));
  });
  return values;
}

Values times(Values values, float factor) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= factor;
  return values;
}

void add(Values& sum, const Values& term) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += term[i];
}

float factor_of(int expert) { return 0.5F + static_cast<float>(expert * 37 % 8209) / 512; }

/// What a combine takes back from the row of a choice.
float value_of(int rank, std::size_t token, int choice) {
  return static_cast<float>(1 + (token * 32 + choice) * 8 + rank % 8);
}

/// A token as it travels and arrives.
struct Token {
  Bytes codes;
  Bytes scales;
};

template <typename Element>
void quantize(const Values& values, Quantization format, Token& token) {
  const bool is_mx = numeric::is_mx(format);
  const std::size_t block = is_mx ? numeric::mx_block : numeric::float8_block;
  for (std::size_t first = 0; first < values.size(); first += block) {
    std::uint32_t largest = 0;
    for (std::size_t i = first; i < first + block; ++i) {
      largest = std::max(largest, numeric::bits_of(values[i]) & 0x7fff'ffff);
    }
    const std::uint8_t mx_scale = numeric::mx_block_scale(largest, format);
    const float scale = numeric::float8_block_scale(largest, format);
    if (is_mx) token.scales[first / block] = std::byte{mx_scale};
    if (!is_mx) std::memcpy(&token.scales[first / block * sizeof scale], &scale, sizeof scale);
    for (std::size_t i = first; i < first + block; ++i) {
      const float scaled = is_mx ? values[i] * numeric::mx_inverse(mx_scale) : values[i] / scale;
      const std::byte code{Element::encode(numeric::clamped(scaled, numeric::code_limit(format)))};
      token.codes[i * Element::width / 8] |= code << (i * Element::width % 8);
    }
  }
}

Token delivered_form(const MoeWorkload& workload, int rank, std::size_t token) {
  Token result{Bytes(workload.token_code_bytes()), Bytes(workload.token_scale_bytes())};
  const Quantization format = workload.quantization;
  if (format == Quantization::none) {
    workload.write_token(rank, token, result.codes.data());
  } else if (workload.is_quantized) {
    workload.write_codes(rank, token, result.codes.data());
    workload.write_scales(rank, token, result.scales.data());
  } else if (format == Quantization::mxfp4) {
    quantize<numeric::Float4E2M1>(token_of(workload, rank, token), format, result);
  } else if (format == Quantization::float8_e4m3_fnuz) {
    quantize<numeric::Float8E4M3Fnuz>(token_of(workload, rank, token), format, result);
  } else {
    quantize<numeric::Float8E4M3>(token_of(workload, rank, token), format, result);
  }
  return result;
}

/// Compares entries of one rank's buffers with what they should be.
struct Comparison {
  int rank;
  MoeReference::Mistakes mistakes{};
  const MoeReference::Row* row = nullptr;  ///< that is being compared, if any

  /// Entry `index` of `buffer` has `bytes`, in elements of `unit` bytes.
  void operator()(const char* name, const void* buffer, std::size_t index, const void* expected, std::size_t bytes,
                  std::size_t unit = 4) {
    if (buffer == nullptr || bytes == 0) return;
    const std::byte* found = static_cast<const std::byte*>(buffer) + index * bytes;
    if (std::memcmp(found, expected, bytes) == 0) return;
    for (std::size_t at = 0; at < bytes; at += unit) {
      std::uint32_t is = 0;
      std::uint32_t should_be = 0;
      std::memcpy(&is, found + at, unit);
      std::memcpy(&should_be, static_cast<const std::byte*>(expected) + at, unit);
      if (is == should_be || mistakes.count++ > 0) continue;
      std::ostringstream words;
      words << "on rank " << rank << ", " << name << '[' << index << "][" << at / unit << "] is 0x" << std::hex << is
            << " but should be 0x" << should_be << std::dec;
      if (row != nullptr)
        words << ", for choice " << row->choice << " of token " << row->token << " of rank " << row->rank;
      mistakes.first = words.str();
    }
  }
};

bool is_same_token(const MoeReference::Row* last, const MoeReference::Row& row) {
  return last != nullptr && last->rank == row.rank && last->token == row.token;
}

/// Adds an item that is not there yet.
void note(std::vector<int>& items, int item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace

MoeReference::MoeReference(MoeWorkload workload, int rank, const Arrangement& arrangement)
    : workload_{std::move(workload)},
      rank_{rank},
      slots_{workload_.slots()},
      is_by_token_{arrangement.layout == MoeLayout::by_token} {
  route();
  arrange(arrangement);
}

void MoeReference::route() {
  const MoeOptions& options = workload_.options;
  std::vector<int>& table = workload_.table;
  for (int slot = static_cast<int>(table.size()); slot < slots_ * workload_.ranks(); ++slot) {
    table.push_back(slot < options.experts ? slot : -1);
  }
  std::vector<std::vector<int>> replicas(options.experts);
  for (int slot = 0; slot < std::ssize(table); ++slot) {
    if (table[slot] >= 0) replicas[table[slot]].push_back(slot);
  }
  for (int rank = 0; rank < workload_.ranks(); ++rank) {
    std::vector<std::int32_t>& chosen = chosen_slots_.emplace_back(workload_.expert_ids(rank));
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      if (chosen[i] < 0) continue;
      const std::vector<int>& holders = replicas[chosen[i]];
      if (holders.empty()) throw std::invalid_argument{"a token of the workload chooses an expert without a slot"};
      chosen[i] = holders[(i / options.top_k + rank) % holders.size()];
    }
  }
}

void MoeReference::arrange(const Arrangement& arrangement) {
  counts_.resize(is_by_token_ ? 1 : slots_);
  const auto group_of = [&](int rank, std::size_t token, int choice) {
    return is_by_token_ ? 0 : slot_of(rank, token, choice) % slots_;
  };
  for (int rank = 0; rank < workload_.ranks(); ++rank) {
    for (std::size_t token = 0; token < workload_.tokens[rank]; ++token) {
      for (int choice = 0; choice < workload_.options.top_k; ++choice) {
        if (rank_of(rank, token, choice) != rank_ || !makes_row(rank, token, choice)) continue;
        rows_.push_back({static_cast<std::size_t>(counts_[group_of(rank, token, choice)]++), rank, token, choice});
      }
    }
  }
  const bool is_batched = arrangement.layout == MoeLayout::batched;
  const std::size_t unit = arrangement.alignment;
  std::size_t needed = 0;
  std::size_t end = 0;
  for (const std::int32_t count : counts_) {
    offsets_.push_back(static_cast<std::int32_t>((end + unit - 1) / unit * unit));
    end = offsets_.back() + count;
    if (count > 0) needed = is_batched ? std::max(needed, count * counts_.size()) : end;
  }
  row_capacity_ = arrangement.row_capacity.value_or(needed);
  if (row_capacity_ < needed) throw std::invalid_argument{"the workload needs " + std::to_string(needed) + " rows"};
  for (std::size_t group = 0; is_batched && group < counts_.size(); ++group) {
    offsets_[group] = static_cast<std::int32_t>(group * (row_capacity_ / slots_));
  }
  for (Row& row : rows_) row.index += offsets_[group_of(row.rank, row.token, row.choice)];
}

int MoeReference::slot_of(int rank, std::size_t token, int choice) const {
  return chosen_slots_[rank][token * workload_.options.top_k + choice];
}

int MoeReference::rank_of(int rank, std::size_t token, int choice) const {
  const int slot = slot_of(rank, token, choice);
  return slot < 0 ? -1 : slot / slots_;
}

bool MoeReference::makes_row(int rank, std::size_t token, int choice) const {
  const int receiver = rank_of(rank, token, choice);
  for (int earlier = 0; is_by_token_ && earlier < choice; ++earlier) {
    if (rank_of(rank, token, earlier) == receiver) return false;
  }
  return receiver >= 0;
}

MoeReference::Mistakes MoeReference::check_dispatch(const Delivery& found) const {
  Comparison compare{rank_};
  for (std::size_t group = 0; group < counts_.size(); ++group) {
    compare("counts", found.counts, group, &counts_[group], 4);
    compare("offsets", found.offsets, group, &offsets_[group], 4);
  }
  const std::size_t top_k = workload_.options.top_k;
  const std::size_t unit = workload_.quantization == Quantization::none ? size_of(workload_.options.type) : 1;
  Token token;
  for (const Row& row : rows_) {
    if (!is_same_token(compare.row, row)) token = delivered_form(workload_, row.rank, row.token);
    compare.row = &row;
    compare("rows", found.rows, row.index, token.codes.data(), token.codes.size(), unit);
    compare("row_scales", found.row_scales, row.index, token.scales.data(), token.scales.size(), 1);
    Values weights;
    for (int choice = 0; choice < workload_.options.top_k; ++choice) {
      if (is_by_token_ || choice == row.choice) weights.push_back(workload_.weight(row.rank, row.token, choice));
    }
    compare("row_weights", found.row_weights, row.index, weights.data(), weights.size() * 4);
    compare("row_slots", found.row_slots, row.index, &chosen_slots_[row.rank][row.token * top_k], top_k * 4);
  }
  return compare.mistakes;
}

void MoeReference::write_expert_outputs(void* rows, float* row_weights, float* row_values) const {
  Values token;
  const Row* last = nullptr;
  for (const Row& row : rows_) {
    if (row_weights != nullptr) row_weights[row.index] = workload_.weight(row.rank, row.token, row.choice);
    if (row_values != nullptr) row_values[row.index] = value_of(row.rank, row.token, row.choice);
    if (rows == nullptr) continue;
    if (!is_same_token(last, row)) token = token_of(workload_, row.rank, row.token);
    last = &row;
    encode(workload_.options.type, times(token, factor_of(workload_.table[slot_of(row.rank, row.token, row.choice)])),
           static_cast<std::byte*>(rows) + row.index * workload_.row_bytes());
  }
}

Values MoeReference::expected_sum(std::size_t token) const {
  const DataType type = workload_.options.type;
  const Values input = token_of(workload_, rank_, token);
  std::vector<int> ranks;
  std::vector<int> hosts;
  for (int choice = 0; choice < workload_.options.top_k; ++choice) {
    if (!makes_row(rank_, token, choice)) continue;
    note(ranks, rank_of(rank_, token, choice));
    note(hosts, workload_.host_of(rank_of(rank_, token, choice)));
  }
  const auto sum_of_rank = [&](int rank) {
    Values sum(input.size());
    for (int choice = 0; choice < workload_.options.top_k; ++choice) {
      if (rank_of(rank_, token, choice) != rank || !makes_row(rank_, token, choice)) continue;
      const float factor = factor_of(workload_.table[slot_of(rank_, token, choice)]);
      add(sum, times(rounded(type, times(input, factor)), workload_.weight(rank_, token, choice)));
    }
    return rounded(type, sum);
  };
  const auto sum_of_host = [&](int host) {
    Values sum(input.size());
    for (const int rank : ranks) {
      if (workload_.host_of(rank) == host) add(sum, sum_of_rank(rank));
    }
    return rounded(type, sum);
  };
  if (workload_.host_count() == 1) return sum_of_host(0);
  Values sum(input.size());
  for (const int host : hosts) add(sum, sum_of_host(host));
  return sum;
}

MoeReference::Mistakes MoeReference::check_combine(const void* output, const float* values) const {
  const DataType type = workload_.options.type;
  Comparison compare{rank_};
  Bytes row(workload_.row_bytes());
  for (std::size_t token = 0; token < workload_.tokens[rank_]; ++token) {
    const bool was_right = compare.mistakes.count == 0;
    encode(type, expected_sum(token), row.data());
    compare("output", output, token, row.data(), row.size(), size_of(type));
    Values returned(workload_.options.top_k);
    for (int choice = 0; choice < workload_.options.top_k; ++choice) {
      if (makes_row(rank_, token, choice)) returned[choice] = value_of(rank_, token, choice);
    }
    compare("values", values, token, returned.data(), returned.size() * 4);
    if (!was_right || compare.mistakes.count == 0) continue;
    compare.mistakes.first += ", for a token whose choices go to the ranks";
    for (int choice = 0; choice < workload_.options.top_k; ++choice) {
      compare.mistakes.first += ' ' + std::to_string(rank_of(rank_, token, choice));
    }
  }
  return compare.mistakes;
}

TokenCounts MoeReference::tokens_to(const std::vector<int>& receiver_of_rank) const {
  TokenCounts counts(workload_.ranks(), std::vector<std::size_t>(*std::ranges::max_element(receiver_of_rank) + 1));
  for (int rank = 0; rank < workload_.ranks(); ++rank) {
    for (std::size_t token = 0; token < workload_.tokens[rank]; ++token) {
      std::vector<int> receivers;
      for (int choice = 0; choice < workload_.options.top_k; ++choice) {
        if (const int to = rank_of(rank, token, choice); to >= 0) note(receivers, receiver_of_rank[to]);
      }
      for (const int receiver : receivers) ++counts[rank][receiver];
    }
  }
  return counts;
}

TokenCounts MoeReference::tokens_to_ranks() const {
  std::vector<int> ranks(workload_.ranks());
  std::iota(ranks.begin(), ranks.end(), 0);
  return tokens_to(ranks);
}

TokenCounts MoeReference::tokens_to_hosts() const {
  return tokens_to(workload_.hosts.empty() ? std::vector<int>(workload_.ranks()) : workload_.hosts);
}

}  // namespace weft::perf
