#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transport/socket.h"

namespace weft::bootstrap {

using Strings = std::vector<std::string>;

/// No message of start-up is longer than this.
inline constexpr std::size_t max_message_bytes = std::size_t{256} << 20;

/// Strings, each after its length. Two packed lists make one when joined.
inline std::string pack(const Strings& strings) {
  std::string packed;
  for (const std::string& string : strings) packed += transport::to_bytes(std::uint64_t{string.size()}) + string;
  return packed;
}

inline Strings unpack(std::string_view packed) {
  Strings strings;
  while (!packed.empty()) {
    const auto length = transport::from_bytes<std::uint64_t>(packed.substr(0, sizeof(std::uint64_t)));
    packed.remove_prefix(sizeof length);
    if (length > packed.size()) fail(ErrorCode::remote, "another rank sent a message that is cut short.");
    strings.emplace_back(packed.substr(0, length));
    packed.remove_prefix(length);
  }
  return strings;
}

/// Plain values, end to end.
template <typename Plain>
std::string pack_plain(const std::vector<Plain>& values) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Plain)};
}

template <typename Plain>
std::vector<Plain> unpack_plain(std::string_view packed) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  if (packed.size() % sizeof(Plain) != 0) fail(ErrorCode::remote, "another rank sent a message that is cut short.");
  std::vector<Plain> values(packed.size() / sizeof(Plain));
  if (!values.empty()) packed.copy(reinterpret_cast<char*>(values.data()), packed.size());
  return values;
}

/// A value or an error, as its code (0 for a value), the rank that an error has lost, and then its text.
inline std::string pack_value(std::string_view value) { return std::string(1, '\0').append(value); }
inline std::string pack_error(const Error& error) {
  return static_cast<char>(error.code()) + transport::to_bytes(error.lost_rank()) + error.what();
}

inline Error unpack_error(std::string_view outcome) {
  if (outcome.empty() || outcome[0] == 0 ||
      static_cast<unsigned char>(outcome[0]) > static_cast<int>(ErrorCode::remote)) {
    fail(ErrorCode::remote, "another rank sent a broken message.");
  }
  const int lost_rank = transport::from_bytes<int>(outcome.substr(1, sizeof(int)));
  return {static_cast<ErrorCode>(outcome[0]), std::string{outcome.substr(1 + sizeof(int))}, lost_rank};
}

inline std::string value_or_throw(std::string_view outcome) {
  if (!outcome.starts_with('\0')) throw unpack_error(outcome);
  return std::string{outcome.substr(1)};
}

/// FNV-1a, which is the same in every process.
constexpr std::uint64_t digest(std::string_view bytes, std::uint64_t seed = 0xcbf2'9ce4'8422'2325) {
  for (const char byte : bytes) seed = (seed ^ static_cast<unsigned char>(byte)) * 0x100'0000'01b3;
  return seed;
}

/// As `Bootstrap::all_gather`.
using AllGather = std::function<Strings(const std::function<std::string()>&)>;

/// What `produce` returns or throws.
template <typename Produce>
std::string outcome_of(const Produce& produce) {
  try {
    return pack_value(produce());
  } catch (const Error& error) {
    return pack_error(error);
  }
}

/// The values of all ranks' outcomes. Throws the first error, as "rank 3 could not `action`".
inline Strings values_or_throw(Strings outcomes, std::string_view action) {
  for (std::size_t rank = 0; rank < outcomes.size(); ++rank) {
    try {
      outcomes[rank] = value_or_throw(outcomes[rank]);
    } catch (const Error& error) {
      fail(error.code(), "rank {} could not {}: {}", rank, action, error.what());
    }
  }
  return outcomes;
}

}  // namespace weft::bootstrap
