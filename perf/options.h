#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rccl/rccl.h"

namespace weft::perf {

/// rccl-tests' names, in the order of the enumerations.
inline constexpr std::array<const char*, ncclNumTypes> type_names{"int8",   "uint8",    "int32",    "uint32",
                                                                  "int64",  "uint64",   "half",     "float",
                                                                  "double", "bfloat16", "fp8_e4m3", "fp8_e5m2"};
inline constexpr std::array<const char*, ncclNumOps> op_names{"sum", "prod", "max", "min", "avg"};

struct Options {
  std::uint64_t min_bytes = 32 << 20;
  std::uint64_t max_bytes = 32 << 20;
  std::uint64_t step_bytes = 1 << 20;
  int step_factor = 1;
  int iterations = 20;
  int aggregated = 1;
  int warm_up = 5;
  int checks = 1;
  int threads = 1;
  int gpus = 1;
  int average = 1;
  int blocking = 0;
  int registered = 0;
  int graph_launches = 0;
  int timeout_s = 0;
  std::string op = "sum";
  std::string type = "float";
  std::string root = "0";
  std::string memory;
  std::string format = "table";
  bool compare_mpi = false;

  /// Returns the help text if it was asked for.
  std::optional<std::string> parse(int argc, char** argv);

  [[nodiscard]] std::vector<std::uint64_t> sizes() const;
  [[nodiscard]] std::vector<ncclDataType_t> types() const;
  [[nodiscard]] std::vector<ncclRedOp_t> ops() const;
  [[nodiscard]] std::vector<int> roots(int ranks) const;
};

}  // namespace weft::perf
