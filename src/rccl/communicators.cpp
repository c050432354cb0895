#include <algorithm>
#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

#include "boundary.h"

using namespace weft::rccl;

namespace {

/// Every version of the struct starts alike, and has `blocking`.
bool is_blocking(const ncclConfig_t* config, bool otherwise) {
  if (config == nullptr) return otherwise;
  if (config->magic != NCCL_API_MAGIC || config->size < offsetof(ncclConfig_t, cgaClusterSize)) {
    refuse("config was not set to NCCL_CONFIG_INITIALIZER.");
  }
  if (config->blocking == NCCL_CONFIG_UNDEF_INT) return otherwise;
  if (config->blocking != 0 && config->blocking != 1) {
    refuse("config's blocking is " + std::to_string(config->blocking) + ", not 0 or 1.");
  }
  return config->blocking == 1;
}

/// Older versions of the struct end before some members. `config` has been checked.
weft::CommunicatorOptions options_of(const ncclConfig_t* config, int device) {
  weft::CommunicatorOptions options{.device = device};
  const auto has = [&](std::size_t offset) { return config != nullptr && config->size >= offset + sizeof(int); };
  if (has(offsetof(ncclConfig_t, maxCTAs)) && config->maxCTAs != NCCL_CONFIG_UNDEF_INT) {
    if (config->maxCTAs < 1) {
      refuse("config's maxCTAs is " + std::to_string(config->maxCTAs) + ", and must be at least 1.");
    }
    options.max_blocks = config->maxCTAs;
  }
  if (has(offsetof(ncclConfig_t, CTAPolicy)) && config->CTAPolicy != NCCL_CONFIG_UNDEF_INT) {
    options.copy_engines = (config->CTAPolicy & NCCL_CTA_POLICY_ZERO) != 0;
  }
  return options;
}

/// Makes `*newcomm` from some of the ranks of `comm`, unless that is not `wanted`. Without a config it is like `comm`.
template <typename Regroup>
ncclResult_t regroup(ncclComm_t comm, ncclComm_t* newcomm, const ncclConfig_t* config, bool wanted,
                     const Regroup& make) {
  auto made = std::make_unique<ncclComm>();
  made->blocking = is_blocking(config, required(comm, "comm").blocking);
  const auto options = config != nullptr ? std::optional{options_of(config, 0)} : std::nullopt;
  const std::shared_future<void> work =
      start(comm->blocking, [=, before = comm->pending(), whole = comm->communicator, part = made->communicator] {
        before.wait();
        if (!whole->has_value()) before.get();
        *part = make(whole->value(), options);
      });
  const ncclResult_t result = result_of_start(comm->blocking, work);
  comm->await_later(work);
  made->await_later(work);
  if (wanted) *newcomm = made.release();
  return result;
}

ncclResult_t init_rank(ncclComm_t* comm, int size, const ncclUniqueId& id, int rank, int device,
                       const ncclConfig_t* config) {
  required(comm, "comm") = nullptr;
  auto made = std::make_unique<ncclComm>();
  made->blocking = is_blocking(config, true);
  made->await_later(start(made->blocking, [=, slot = made->communicator, options = options_of(config, device)] {
    slot->emplace(std::bit_cast<weft::UniqueId>(id), rank, size, options);
  }));
  const ncclResult_t result = result_of_start(made->blocking, made->pending());
  *comm = made.release();
  return result;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return guarded(__func__, [&] { required(version, "version") = NCCL_VERSION_CODE; });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return guarded(__func__, [&] {
    ncclUniqueId& id = required(uniqueId, "uniqueId");
    id = std::bit_cast<ncclUniqueId>(weft::UniqueId::create());
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return guarded(__func__, [&] { return init_rank(comm, nranks, commId, rank, weft::current_device(), nullptr); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config) {
  return guarded(__func__, [&] { return init_rank(comm, nranks, commId, rank, weft::current_device(), config); });
}

// One id is enough, since its server holds no connection open.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId, ncclUniqueId* commIds,
                                      ncclConfig_t* config) {
  return guarded(__func__, [&] {
    if (nId < 1) refuse("nId is " + std::to_string(nId) + ", and at least one id is needed.");
    return init_rank(newcomm, nranks, required(commIds, "commIds"), myrank, weft::current_device(), config);
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int* devlist) {
  return guarded(__func__, [&] {
    if (ndev < 1 || ndev > 512) refuse("ndev is " + std::to_string(ndev) + ", not from 1 to 512.");
    std::fill_n(&required(comm, "comm"), ndev, nullptr);
    const auto id = std::bit_cast<ncclUniqueId>(weft::UniqueId::create());
    const bool has_gpu = weft::current_device() >= 0;
    ncclGroupStart();
    for (int rank = 0; rank < ndev; ++rank) {
      const int device = !has_gpu ? weft::CommunicatorOptions::no_device : devlist != nullptr ? devlist[rank] : rank;
      init_rank(comm + rank, ndev, id, rank, device, nullptr);
    }
    const ncclResult_t result = ncclGroupEnd();
    for (int rank = 0; result != ncclSuccess && rank < ndev; ++rank) {
      ncclCommDestroy(std::exchange(comm[rank], nullptr));
    }
    return result;
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config) {
  return guarded(__func__, [&] {
    required(newcomm, "newcomm") = nullptr;
    if (color < 0 && color != NCCL_SPLIT_NOCOLOR) {
      refuse("color is " + std::to_string(color) + ", neither NCCL_SPLIT_NOCOLOR nor 0 or more.");
    }
    return regroup(comm, newcomm, config, color >= 0,
                   [=](weft::Communicator& whole, const auto& options) { return whole.split(color, key, options); });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount, ncclComm_t* newcomm,
                            ncclConfig_t* config, int shrinkFlags) {
  return guarded(__func__, [&] {
    required(newcomm, "newcomm") = nullptr;
    if (excludeRanksCount < 1) {
      refuse("excludeRanksCount is " + std::to_string(excludeRanksCount) + ", and must be at least 1.");
    }
    if ((shrinkFlags & ~NCCL_SHRINK_ABORT) != 0) refuse("unknown shrinkFlags " + std::to_string(shrinkFlags) + ".");
    const int* first = &required(excludeRanksList, "excludeRanksList");
    return regroup(comm, newcomm, config, true,
                   [shrinkFlags, excluded = std::vector(first, first + excludeRanksCount)](weft::Communicator& whole,
                                                                                           const auto& options) {
                     if (shrinkFlags == NCCL_SHRINK_ABORT) whole.abort();
                     return whole.shrink(excluded, options);
                   });
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
  return guarded(__func__, [&] {
    if (revokeFlags != NCCL_REVOKE_DEFAULT) refuse("unknown revokeFlags " + std::to_string(revokeFlags) + ".");
    communicator_of(comm).abort();
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return guarded(__func__, [&] { communicator_of(comm).finish(); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const std::unique_ptr<ncclComm> owned{comm};
  return guarded(__func__, [&] {
    if (owned) owned->pending().wait();
  });
}

// A start-up cannot be interrupted. Its thread is left to end, and to free what it made.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const std::unique_ptr<ncclComm> owned{comm};
  return guarded(__func__, [&] {
    if (owned && is_ready(owned->pending()) && owned->communicator->has_value()) owned->communicator->value().abort();
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return guarded(__func__, [&] {
    const bool ready = is_ready(required(comm, "comm").pending());
    required(asyncError, "asyncError") =
        ready ? guarded("an earlier call", [&] { comm->get().check(); }) : ncclInProgress;
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return guarded(__func__, [&] { required(count, "count") = communicator_of(comm).size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded(__func__, [&] { required(rank, "rank") = communicator_of(comm).rank(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded(__func__, [&] { required(device, "device") = std::max(communicator_of(comm).device(), -1); });
}
