#include "records.h"

#include <nlohmann/json.hpp>

#include "diag/fail.h"

namespace weft::perf {
namespace {

using Json = nlohmann::ordered_json;
constexpr int format_version = 1;

Json json_of(const Value& value) {
  return std::visit(
      []<typename T>(const T& held) -> Json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nullptr;
        } else {
          return held;
        }
      },
      value);
}

Json object_of(const Record& record, Json object = Json::object()) {
  for (const auto& [name, value] : record) object[name] = json_of(value);
  return object;
}

}  // namespace

std::string to_json(const Record& facts, const std::vector<std::string>& ranks, const std::vector<Record>& rows) {
  Json report = object_of(facts, {{"version", format_version}});
  report["ranks"] = ranks;
  report["results"] = Json::array();
  for (const Record& row : rows) report["results"].push_back(object_of(row));
  return report.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

// A row's texts are names of the programs' own, so none needs quoting.
std::string to_csv(const std::vector<Record>& rows) {
  std::string lines = "version";
  for (std::size_t column = 0; !rows.empty() && column < rows[0].size(); ++column) lines += ',' + rows[0][column].first;
  for (const Record& row : rows) {
    lines += text("\n{}", format_version);
    for (const auto& [name, value] : row) {
      const Json cell = json_of(value);
      lines += ',' + (cell.is_null() ? "" : cell.is_string() ? cell.get<std::string>() : cell.dump());
    }
  }
  return lines + '\n';
}

}  // namespace weft::perf
