#pragma once

#include <filesystem>
#include <optional>

namespace weft::os {

/// The CPUs' worth of time that this process's cgroups allow it, in either version of them. Nothing without a limit.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace weft::os
