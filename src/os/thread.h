#pragma once

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "diag/fail.h"

namespace weft::os {

/// A named thread that takes no asynchronous signals, since those are for the application's threads.
template <typename Body>
std::thread start_thread(const char* name, Body body) try {
  return std::thread{[name, body = std::move(body)]() mutable {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  }};
} catch (const std::system_error& error) {
  fail(ErrorCode::system,
       "cannot start a thread: {}. Raise the limit on memory or processes (ulimit -v and -u, or the container's).",
       error.what());
}

}  // namespace weft::os
