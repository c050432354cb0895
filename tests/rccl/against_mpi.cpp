// Runs a seeded random program through RCCL's interface and through MPI, on communicators split both ways, and compares
// every output. It runs on the GPU if there is one.

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <numeric>
#include <random>

#include "diag/fail.h"
#include "perf/trial.h"

namespace weft::perf {
namespace {

enum Kind : std::uint8_t {
  all_reduce,
  all_to_all,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  gather,
  scatter,
  all_to_all_v,
  shift,
  kinds
};

struct Both {
  ncclComm_t own = nullptr;
  MPI_Comm mpi = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;

  [[nodiscard]] Both split(int colour, int key) const {
    Both part;
    check(ncclCommSplit(own, colour, key, &part.own, nullptr));
    MPI_Comm_split(mpi, colour, key, &part.mpi);
    check(ncclCommUserRank(part.own, &part.rank));
    check(ncclCommCount(part.own, &part.size));
    return part;
  }
};

/// Counts and offsets for one side of an AllToAllv, in both libraries' types.
struct Blocks {
  std::vector<int> counts;
  std::vector<int> offsets;
  std::vector<std::size_t> wide_counts;
  std::vector<std::size_t> wide_offsets;

  void add(int offset, int count) {
    counts.push_back(count);
    offsets.push_back(offset);
    wide_counts.push_back(count);
    wide_offsets.push_back(offset);
  }
};

class Call {
 public:
  /// All ranks draw the same numbers from `shared`.
  Call(const Both& on, Device& device, std::mt19937& shared, std::mt19937& own)
      : on_{on},
        device_{device},
        kind_{static_cast<Kind>(shared() % kinds)},
        seed_{static_cast<unsigned>(shared())},
        type_{std::array{ncclInt8, ncclUint32, ncclInt64, ncclFloat, ncclDouble}[shared() % 5]},
        op_{static_cast<ncclRedOp_t>(shared() % 4)},
        count_{static_cast<int>(seed_ % (2U << shared() % 17))},
        root_{static_cast<int>(shared() % on.size)},
        in_place_{own() % 2 == 0 && kind_ < all_to_all_v},
        block_{count_ * bytes_of(type_)},
        input_(block_ * on.size + 1),
        wanted_(input_.size()),
        first_{device.allocate(input_.size())},
        second_{device.allocate(input_.size())} {
    // Small values, so that no order of operations rounds or overflows.
    for (std::size_t at = 0; at + 1 < input_.size(); at += bytes_of(type_)) {
      const std::int64_t value = own() % 3;
      const auto as_float = static_cast<float>(value);
      const auto as_double = static_cast<double>(value);
      std::memcpy(&input_[at],
                  type_ == ncclFloat    ? static_cast<const void*>(&as_float)
                  : type_ == ncclDouble ? static_cast<const void*>(&as_double)
                                        : &value,
                  bytes_of(type_));
    }
    for (int peer = 0; peer < on.size; ++peer) {
      const auto skewed = [&](int from, int to) {
        return count_ * static_cast<int>((seed_ >> (from * 5 + to) % 24) % 3) / 2;
      };
      sent_.add(peer * count_, skewed(on.rank, peer));
      received_.add(peer * count_, skewed(peer, on.rank));
    }
    const bool gathers = kind_ == all_gather || kind_ == gather;
    const bool scatters = kind_ == reduce_scatter || kind_ == scatter;
    in_ = first_.get() + (in_place_ && gathers ? on.rank * block_ : 0);
    out_ = in_place_ ? first_.get() + (scatters ? on.rank * block_ : 0) : second_.get();
    out_bytes_ = gathers || kind_ == all_to_all || kind_ == all_to_all_v ? block_ * on.size : block_;
    if ((kind_ == reduce || kind_ == gather) && on.rank != root_) out_bytes_ = 0;
    const std::size_t in_bytes = gathers ? block_ : block_ * on.size;
    device.write(second_.get(), wanted_.size(), [&](std::byte* data) { std::ranges::copy(wanted_, data); });
    device.write(in_, in_bytes, [&](std::byte* data) { std::copy_n(input_.data(), in_bytes, data); });
  }

  void run_own() const {
    auto* stream = reinterpret_cast<hipStream_t>(device_.stream());
    std::byte* out = out_bytes_ > 0 ? out_ : nullptr;
    switch (kind_) {
      case all_reduce: return check(ncclAllReduce(in_, out, count_, type_, op_, on_.own, stream));
      case all_to_all: return check(ncclAlltoAll(in_, out, count_, type_, on_.own, stream));
      case all_gather: return check(ncclAllGather(in_, out, count_, type_, on_.own, stream));
      case reduce_scatter: return check(ncclReduceScatter(in_, out, count_, type_, op_, on_.own, stream));
      case broadcast:
        return check(ncclBroadcast(on_.rank == root_ ? in_ : nullptr, out, count_, type_, root_, on_.own, stream));
      case reduce: return check(ncclReduce(in_, out, count_, type_, op_, root_, on_.own, stream));
      case gather: return check(ncclGather(in_, out, count_, type_, root_, on_.own, stream));
      case scatter:
        return check(ncclScatter(on_.rank == root_ ? in_ : nullptr, out, count_, type_, root_, on_.own, stream));
      case all_to_all_v:
        return check(ncclAllToAllv(in_, sent_.wide_counts.data(), sent_.wide_offsets.data(), out,
                                   received_.wide_counts.data(), received_.wide_offsets.data(), type_, on_.own,
                                   stream));
      default:
        check(ncclGroupStart());
        check(ncclRecv(out, count_, type_, behind(), on_.own, stream));
        check(ncclSend(in_, count_, type_, ahead(), on_.own, stream));
        check(ncclGroupEnd());
    }
  }

  void compare_with_mpi() {
    run_mpi();
    device_.read(out_, out_bytes_, [&](const std::byte* found) {
      if (!std::equal(found, found + out_bytes_, wanted_.data())) {
        fail(ErrorCode::internal, "rank {} of {} differs from MPI in a call of kind {}, type {}, count {}", on_.rank,
             on_.size, static_cast<int>(kind_), type_names[type_], count_);
      }
    });
  }

 private:
  [[nodiscard]] int ahead() const { return (on_.rank + root_) % on_.size; }
  [[nodiscard]] int behind() const { return (on_.rank + on_.size - root_) % on_.size; }

  int run_mpi() {
    MPI_Datatype type = type_ == ncclInt8     ? MPI_INT8_T
                        : type_ == ncclUint32 ? MPI_UINT32_T
                        : type_ == ncclInt64  ? MPI_INT64_T
                        : type_ == ncclFloat  ? MPI_FLOAT
                                              : MPI_DOUBLE;
    MPI_Op op = std::array{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN}[op_];
    const std::byte* in = input_.data();
    std::byte* out = wanted_.data();
    switch (kind_) {
      case all_reduce: return MPI_Allreduce(in, out, count_, type, op, on_.mpi);
      case all_to_all: return MPI_Alltoall(in, count_, type, out, count_, type, on_.mpi);
      case all_gather: return MPI_Allgather(in, count_, type, out, count_, type, on_.mpi);
      case reduce_scatter: return MPI_Reduce_scatter_block(in, out, count_, type, op, on_.mpi);
      case broadcast: std::copy_n(in, block_, out); return MPI_Bcast(out, count_, type, root_, on_.mpi);
      case reduce: return MPI_Reduce(in, out, count_, type, op, root_, on_.mpi);
      case gather: return MPI_Gather(in, count_, type, out, count_, type, root_, on_.mpi);
      case scatter: return MPI_Scatter(in, count_, type, out, count_, type, root_, on_.mpi);
      case all_to_all_v:
        return MPI_Alltoallv(in, sent_.counts.data(), sent_.offsets.data(), type, out, received_.counts.data(),
                             received_.offsets.data(), type, on_.mpi);
      default:
        return MPI_Sendrecv(in, count_, type, ahead(), 0, out, count_, type, behind(), 0, on_.mpi, MPI_STATUS_IGNORE);
    }
  }

  const Both& on_;
  Device& device_;
  Kind kind_;
  unsigned seed_;
  ncclDataType_t type_;
  ncclRedOp_t op_;
  int count_;
  int root_;
  bool in_place_;
  std::size_t block_;
  std::vector<std::byte> input_;
  std::vector<std::byte> wanted_;
  hip::Memory first_;
  hip::Memory second_;
  Blocks sent_;
  Blocks received_;
  std::byte* in_;
  std::byte* out_;
  std::size_t out_bytes_;
};

void play() {
  Both world{.mpi = MPI_COMM_WORLD};
  MPI_Comm_rank(world.mpi, &world.rank);
  MPI_Comm_size(world.mpi, &world.size);
  Device device{world.rank, ""};
  ncclUniqueId id{};
  if (world.rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, world.mpi);
  check(ncclCommInitRank(&world.own, world.size, id, world.rank));
  const std::array comms{world, world.split(world.rank % 2, -world.rank), world.split(world.rank / 3, 0)};

  std::mt19937 shared{static_cast<unsigned>(world.size)};
  std::mt19937 own{1000U + world.rank};
  int made = 0;
  while (made < 250) {
    std::list<Call> calls;
    for (unsigned left = 1 + shared() % 5; left > 0; --left, ++made) {
      calls.emplace_back(comms[shared() % comms.size()], device, shared, own);
    }
    const bool grouped = shared() % 2 == 0;
    if (grouped) check(ncclGroupStart());
    for (const Call& call : calls) call.run_own();
    if (grouped) check(ncclGroupEnd());
    device.synchronize();
    for (Call& call : calls) call.compare_with_mpi();
  }
  for (const Both& both : comms) check(ncclCommDestroy(both.own));
  if (world.rank == 0) std::printf("%d calls match MPI\n", made);
}

}  // namespace
}  // namespace weft::perf

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    weft::perf::play();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return MPI_Finalize();
}
