#pragma once

#include <list>
#include <string>

#include "rccl/rccl.h"
#include "weft/communicator.h"

struct ncclComm {
  weft::Communicator communicator;
  std::list<std::pair<void*, std::size_t>> registered;  ///< a handle is the address of an entry
};

namespace weft::rccl {

/// Turns the exception being handled into a result, and keeps its text for ncclGetLastError.
ncclResult_t result_of_exception(const char* function) noexcept;

/// The one place where exceptions stop.
template <typename Body>
ncclResult_t guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return ncclSuccess;
  } catch (...) {
    return result_of_exception(function);
  }
}

/// What an argument points to.
template <typename T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error{ErrorCode::invalid_argument, std::string{name} + " is null."};
  return *pointer;
}

inline Communicator& communicator_of(ncclComm_t comm) { return required(comm, "comm").communicator; }

}  // namespace weft::rccl
