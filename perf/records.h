#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace weft::perf {

/// Results for programs to read. The first is "no value".
using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string>;
using Record = std::vector<std::pair<std::string, Value>>;

/// An object with the format's version, the facts, `ranks`, and the rows as `results`.
std::string to_json(const Record& facts, const std::vector<std::string>& ranks, const std::vector<Record>& rows);
/// The rows, which must be alike, with the format's version in the first column.
std::string to_csv(const std::vector<Record>& rows);

}  // namespace weft::perf
