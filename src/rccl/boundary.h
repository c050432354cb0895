#pragma once

#include <atomic>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include "rccl/rccl.h"
#include "weft/weft.h"

struct ncclComm {
  /// A sum whose inputs are multiplied first.
  struct PreMulSum {
    ncclDataType_t type;
    std::uint64_t host_factor;
    const void* device_factor;
  };

  /// Waits for a start-up or split that is going on, and throws if that failed.
  weft::Communicator& get() {
    if (!settled.load(std::memory_order_acquire)) [[unlikely]]
      settle();
    return communicator->value();
  }

  [[gnu::noinline]] void settle() {
    pending().get();
    settled.store(true, std::memory_order_release);
  }

  [[nodiscard]] std::shared_future<void> pending() const {
    const std::scoped_lock lock{mutex};
    return latest;
  }

  void await_later(std::shared_future<void> work) {
    const std::scoped_lock lock{mutex};
    latest = std::move(work);
    settled = false;
  }

  /// Shared with the thread that starts it, which an abort does not wait for.
  std::shared_ptr<std::optional<weft::Communicator>> communicator =
      std::make_shared<std::optional<weft::Communicator>>();
  bool blocking = true;
  std::atomic<bool> settled{false};
  mutable std::mutex mutex;
  std::shared_future<void> latest;

  std::list<std::pair<void*, std::size_t>> registered;  ///< a handle is the address of an entry
  std::map<int, PreMulSum> operations;
  int next_operation = ncclNumOps;
};

namespace weft::rccl {

/// Turns the exception being handled into a result, and keeps its text for ncclGetLastError.
ncclResult_t result_of_exception(const char* function) noexcept;

/// The one place where exceptions stop. A body may return a result of its own.
template <typename Body>
ncclResult_t guarded(const char* function, const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return result_of_exception(function);
  }
}

[[noreturn]] inline void refuse(const std::string& why) { throw Error{ErrorCode::invalid_argument, why}; }

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_null(const char* name) {
  refuse(std::string{name} + " is null.");
}

/// What an argument points to.
template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return *pointer;
}

inline Communicator& communicator_of(ncclComm_t comm) { return required(comm, "comm").get(); }

inline bool is_ready(const std::shared_future<void>& work) {
  return work.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

/// Runs a start-up or a split: here, or on a thread of its own if it is in a group or must not block.
std::shared_future<void> start(bool blocking, std::function<void()> work);

/// The result to return for work that `start` was given.
ncclResult_t result_of_start(bool blocking, const std::shared_future<void>& work);

}  // namespace weft::rccl
