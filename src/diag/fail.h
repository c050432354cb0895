#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "weft/error.h"

namespace weft {

/// `fmt::vformat`, out of line, so that fmt's formatting code is compiled once.
std::string format_text(fmt::string_view format, fmt::format_args args);

/// Formats like `fmt::format`.
template <typename... Args>
std::string text(fmt::format_string<const Args&...> format, const Args&... args) {
  return format_text(format, fmt::make_format_args(args...));
}

/// Throws a formatted Error.
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw Error{code, format_text(format, fmt::make_format_args(args...))};
}

/// Throws for a system call that failed with `error_number`: "cannot `action`: reason", and the fix if a limit was hit.
[[noreturn]] void fail_system(int error_number, std::string_view action);

/// A rank's failure as the others see it. Only a mistake that they share keeps its code.
inline Error as_seen_by_peers(ErrorCode code, const std::string& message, int lost_rank) {
  return {code == ErrorCode::invalid_usage ? code : ErrorCode::remote, message, lost_rank};
}

/// Text from outside, made safe to show: no control characters or broken UTF-8, and at most `limit` bytes.
std::string printable(std::string_view untrusted, std::size_t limit = 80);

/// The formatted items, with `separator` between them.
template <typename Range>
std::string joined(const Range& items, std::string_view separator = ", ") {
  std::string result;
  std::string_view before;
  for (const auto& item : items) {
    result += text("{}{}", before, item);
    before = separator;
  }
  return result;
}

}  // namespace weft
