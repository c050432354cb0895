#pragma once

#include <string>
#include <vector>

namespace weft::topology {

using Row = std::vector<std::string>;

/// Rows as indented, aligned columns. The first `left_aligned` columns are text and the others numbers.
std::string format_table(const std::vector<Row>& rows, std::size_t left_aligned);

/// Ascending runs shortened, as in "0-3,6".
std::string format_ranges(const std::vector<int>& numbers);

/// "1 NIC", "2 NICs".
std::string counted(std::size_t count, const std::string& noun);

}  // namespace weft::topology
