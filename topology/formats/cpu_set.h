#pragma once

#include <string>
#include <string_view>

namespace weft::topology {

/// Linux spells a set of CPUs as a mask ("00000000,0000ff0f") or as a list ("0-3,8-15"). Each function gives an empty
/// string for input that it cannot read, or with CPUs past 8,191.
std::string cpu_list_from_mask(std::string_view mask);
std::string cpu_mask_from_list(std::string_view list);

}  // namespace weft::topology
