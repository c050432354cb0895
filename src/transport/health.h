#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "weft/error.h"

namespace weft::transport {

/// Whether a communicator still works. Its first failure is final, and ends every wait. Thread-safe.
class Health {
 public:
  /// `names` says who each rank is, as in "rank 3 (node7, pid 4182)".
  Health(int rank, std::vector<std::string> names) : rank_{rank}, names_{std::move(names)} {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] const std::string& name_of(int rank) const { return names_[rank]; }

  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_acquire); }
  /// The first failure, if there is one.
  [[nodiscard]] std::optional<Error> failure() const;
  void throw_if_failed() const;

  /// Records a failure, unless there has been one.
  void report(const Error& error);
  /// Records that `peer` sent a message of another call, or that it left while this rank needed it.
  void report_mismatch(int peer);
  void report_departure(int peer);

  /// Records that the application has given the communicator up. That is not passed on to other ranks: those that no
  /// longer need this one may finish.
  void abort();
  [[nodiscard]] bool aborted() const { return aborted_; }

  /// Sets what passes the first failure on to kernels and other ranks. It runs on the thread that reports.
  void on_failure(std::function<void(const Error&)> spread);

 private:
  int rank_;
  std::vector<std::string> names_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> aborted_{false};
  mutable std::mutex mutex_;
  std::optional<Error> failure_;
  std::function<void(const Error&)> spread_;
};

}  // namespace weft::transport
