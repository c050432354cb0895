#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

enum class LogLevel : std::uint8_t { none, warning, info };

/// Sets the most detailed level that this process prints. Warnings are on by default.
void set_log_level(LogLevel level);

[[nodiscard]] bool logs(LogLevel level);

/// Prints one line to standard error, in one write, so that ranks' lines do not mix.
void log(LogLevel level, std::string_view message);

}  // namespace weft
