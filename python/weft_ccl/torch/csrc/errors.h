#pragma once

#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <exception>

#include "weft/error.h"

namespace weft::pytorch {

/// Raises ValueError. Nothing has been sent by then, so the group stays usable.
template <typename... Words>
[[noreturn]] void refuse(const Words&... words) {
  C10_THROW_ERROR(ValueError, c10::str(words...));
}

/// What becomes a DistBackendError in Python.
template <typename... Words>
std::exception_ptr backend_error(const Words&... words) {
  return std::make_exception_ptr(c10::DistBackendError{{__func__, __FILE__, __LINE__}, c10::str("weft: ", words...)});
}

inline std::exception_ptr group_is_destroyed() { return backend_error("the process group has been destroyed."); }

inline std::string message_of(const std::exception_ptr& thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
    return "";
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// Runs Python's handlers for the signals that have come, and throws what they raise.
inline void raise_signals() {
  if (syscall(SYS_gettid) != getpid() || Py_IsInitialized() == 0) return;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set{};
}

/// Throws at the caller. After Ctrl-C the error is only a consequence, so KeyboardInterrupt takes its place.
[[noreturn]] inline void raise(const std::exception_ptr& error) {
  raise_signals();
  std::rethrow_exception(error);
}

}  // namespace weft::pytorch
