#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

namespace weft::os {

/// A named thread that takes no asynchronous signals, since those are for the application's threads.
template <typename Body>
std::thread start_thread(const char* name, Body body) {
  return std::thread{[name, body = std::move(body)]() mutable {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  }};
}

}  // namespace weft::os
