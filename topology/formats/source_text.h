#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::topology {

/// A file as people save it, turned into plain UTF-8 with `\n` line ends: byte-order marks, UTF-16, CRLF, terminal
/// colours, typographic spaces and log prefixes are gone, and line numbers are kept.
class SourceText {
 public:
  static constexpr std::size_t max_bytes = std::size_t{16} << 20;

  SourceText(std::string_view name, std::string_view bytes);

  [[nodiscard]] std::string_view content() const { return content_; }
  [[nodiscard]] std::vector<std::string_view> lines() const;
  /// The number, from 1, of the line that holds the byte at `offset`.
  [[nodiscard]] std::size_t line_at(std::size_t offset) const;

  /// Throws "name:line: cause."
  [[noreturn]] void reject(std::size_t line, std::string_view cause) const;

 private:
  std::string name_;
  std::string content_;
};

std::string_view trim(std::string_view spelling);
std::string lower_case(std::string_view spelling);

/// The non-empty runs between any of `separators`.
std::vector<std::string_view> split(std::string_view spelling, std::string_view separators = " \t");

/// The whole of `spelling` as an integer. Base 16 may start with 0x.
template <typename Integer>
std::optional<Integer> parse_integer(std::string_view spelling, int base = 10) {
  spelling = trim(spelling);
  if (base == 16 && (spelling.starts_with("0x") || spelling.starts_with("0X"))) spelling.remove_prefix(2);
  Integer value{};
  const char* end = spelling.data() + spelling.size();
  const auto result = std::from_chars(spelling.data(), end, value, base);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

/// The number that starts `spelling`, as in "16.0 GT/s PCIe"; 0 if there is no plausible one.
double leading_number(std::string_view spelling);

}  // namespace weft::topology
