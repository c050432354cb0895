#include "trial.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>

#include "diag/fail.h"

namespace weft::perf {
namespace {

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>{Clock::now() - start}.count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

MpiArguments for_mpi(const Case& row, bool reduces, const void* input, void* output) {
  const std::array<MPI_Datatype, ncclNumTypes> types{MPI_INT8_T,  MPI_UINT8_T,  MPI_INT32_T,  MPI_UINT32_T,
                                                     MPI_INT64_T, MPI_UINT64_T, MPI_UINT16_T, MPI_FLOAT,
                                                     MPI_DOUBLE,  MPI_UINT16_T, MPI_UINT8_T,  MPI_UINT8_T};
  const std::array<MPI_Op, 4> ops{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
  if (reduces && (row.op == ncclAvg || row.type == ncclHalf || row.type >= ncclBfloat16)) {
    fail(ErrorCode::invalid_argument, "MPI has no {} of {}, so --compare-mpi cannot time it.", op_names[row.op],
         type_names[row.type]);
  }
  if (row.count > INT32_MAX) {
    fail(ErrorCode::invalid_argument, "MPI takes up to {} elements, not {}.", INT32_MAX, row.count);
  }
  return {input, output, static_cast<int>(row.count), types[row.type], ops[row.op], row.root};
}

}  // namespace

void check(ncclResult_t result) {
  if (result != ncclSuccess) fail(ErrorCode::remote, "{}: {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
}

std::size_t bytes_of(ncclDataType_t type) { return size_of(static_cast<DataType>(type)); }

Trial::Trial(Player& player, Pattern& pattern, const Case& row, bool in_place)
    : player_{player},
      pattern_{pattern},
      row_{row},
      rank_{player.team.rank_of(player.thread)},
      block_bytes_{row.count * bytes_of(row.type)},
      input_blocks_{player.collective.input_for_each_rank ? player.team.size() : 1},
      output_blocks_{player.collective.output_for_each_rank ? player.team.size() : 1},
      input_{player.first + (in_place && input_blocks_ < output_blocks_ ? rank_ * block_bytes_ : 0)},
      output_{in_place ? player.first + (output_blocks_ < input_blocks_ ? rank_ * block_bytes_ : 0) : player.second} {}

void Trial::call() const {
  check(player_.collective.call({input_, output_, row_.count, row_.type, row_.op, row_.root, player_.comm,
                                 reinterpret_cast<hipStream_t>(player_.device.stream()), rank_, player_.team.size()}));
}

void Trial::finish() const {
  if (!player_.device.runs_on_gpu()) return;
  player_.device.synchronize();
  ncclResult_t later = ncclSuccess;
  check(ncclCommGetAsyncError(player_.comm, &later));
  check(later);
}

void Trial::write_input() {
  ++player_.rounds;
  player_.device.write(input_, input_blocks_ * block_bytes_, [&](std::byte* data) {
    for (int block = 0; block < input_blocks_; ++block) {
      pattern_.fill(data + block * block_bytes_, row_.count, {rank_, block}, player_.rounds);
    }
  });
}

std::uint64_t Trial::count_wrong() {
  std::uint64_t wrong = 0;
  player_.device.read(output_, output_blocks_ * block_bytes_, [&](const std::byte* data) {
    for (int block = 0; block < output_blocks_; ++block) {
      const Origin origin = player_.collective.origin({rank_, player_.team.size(), block, row_.root});
      if (origin.rank != Origin::nobody) {
        wrong += pattern_.count_wrong(data + block * block_bytes_, row_.count, origin, player_.rounds);
      }
    }
  });
  return wrong;
}

Outcome Trial::agree(double microseconds, std::optional<std::uint64_t> wrong) {
  const std::vector<double> times = player_.team.all_gather(player_.thread, microseconds);
  const std::array by_option{times[0], std::reduce(times.begin(), times.end()) / player_.team.size(),
                             std::ranges::min(times), std::ranges::max(times)};
  Outcome outcome{by_option[player_.options.average]};
  if (wrong) {
    const std::vector<double> counts = player_.team.all_gather(player_.thread, static_cast<double>(*wrong));
    outcome.wrong = static_cast<std::uint64_t>(std::reduce(counts.begin(), counts.end()));
  }
  return outcome;
}

Outcome Trial::measure(bool checkable) {
  const Options& options = player_.options;
  write_input();
  for (int i = 0; i < options.warm_up; ++i) call();
  finish();
  player_.team.barrier(player_.thread);
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < options.iterations; ++i) {
    for (int j = 0; j < options.aggregated; ++j) call();
    if (options.blocking == 0) continue;
    finish();
    player_.team.barrier(player_.thread);
  }
  finish();
  const double each = microseconds_since(start) / options.iterations / options.aggregated;

  std::optional<std::uint64_t> wrong;
  for (int i = 0; checkable && i < options.checks; ++i) {
    player_.device.write(output_, output_blocks_ * block_bytes_,
                         [&](std::byte* data) { std::fill_n(data, output_blocks_ * block_bytes_, std::byte{0x7e}); });
    write_input();
    call();
    finish();
    wrong = wrong.value_or(0) + count_wrong();
  }
  return agree(each, wrong);
}

std::pair<Outcome, Outcome> Trial::compare_with_mpi() {
  MpiArguments arguments = for_mpi(row_, player_.collective.reduces, input_, output_);
  arguments.rank = rank_;
  arguments.ranks = player_.team.size();
  // A median of calls that take a microsecond needs many of them.
  const auto enough = static_cast<int>(std::min<std::size_t>(1000, (32 << 20) / (block_bytes_ * input_blocks_ + 1)));
  std::array<std::vector<double>, 2> times;
  std::array<std::uint64_t, 2> wrong{};
  for (int turn = -player_.options.warm_up; turn < std::max(player_.options.iterations, enough); ++turn) {
    for (const int library : {turn & 1, ~turn & 1}) {
      write_input();
      player_.team.barrier(player_.thread);
      const Clock::time_point start = Clock::now();
      if (library == 0) {
        call();
      } else {
        player_.collective.call_mpi(arguments);
      }
      const double microseconds = microseconds_since(start);
      if (turn >= 0) times[library].push_back(microseconds);
      wrong[library] += count_wrong();
    }
  }
  const Outcome own = agree(median(times[0]), wrong[0]);
  return {own, agree(median(times[1]), wrong[1])};
}

}  // namespace weft::perf
