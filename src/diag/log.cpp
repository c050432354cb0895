#include "diag/log.h"

#include <atomic>
#include <cstdio>

#include "diag/fail.h"

namespace weft {
namespace {
std::atomic<LogLevel> threshold{LogLevel::warning};
}  // namespace

void set_log_level(LogLevel level) { threshold.store(level, std::memory_order_relaxed); }

bool logs(LogLevel level) { return level <= threshold.load(std::memory_order_relaxed); }

void log(LogLevel level, std::string_view message) {
  if (!logs(level)) return;
  const std::string line = text("weft: {}{}\n", level == LogLevel::warning ? "warning: " : "", message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace weft
