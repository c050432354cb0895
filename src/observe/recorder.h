#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "observe/observer.h"
#include "plan/call.h"

namespace weft::observe {

/// The one way from a call to all that record it: the call log, which signs it, and then each observer.
class Recorder {
 public:
  Recorder(health::CallLog& log, bool times_calls) : log_{log}, times_calls_{times_calls} {}

  /// For start-up only.
  void add(std::unique_ptr<Observer> observer) { observers_.push_back(std::move(observer)); }
  /// Whether back ends must time their calls, and report each to `on_end`.
  [[nodiscard]] bool times_calls() const { return times_calls_; }

  /// Gives a call its number and its signature.
  template <typename Call>
  [[gnu::always_inline]] void sign(Call& call, health::CallRecord& record) {
    if constexpr (std::is_same_v<Call, plan::Call>) {
      call.signature = log_.add_collective(record, call.block_bytes);
    } else {
      call.signature = log_.add_transfer(record, call.bytes);
    }
    for (const auto& observer : observers_) observer->on_call(record);
  }
  /// The same for a collective that is no `plan::Call`. Returns the signature.
  std::uint32_t sign(health::CallRecord& record) {
    const std::uint32_t signature = log_.add_collective(record, record.bytes());
    for (const auto& observer : observers_) observer->on_call(record);
    return signature;
  }
  void on_end(const Event& event) const {
    for (const auto& observer : observers_) observer->on_end(event);
  }
  void flush() const {
    for (const auto& observer : observers_) observer->flush();
  }
  /// Only the first call counts.
  void close() {
    if (std::exchange(is_closed_, true)) return;
    for (const auto& observer : observers_) observer->close();
  }

 private:
  health::CallLog& log_;
  bool times_calls_;
  bool is_closed_ = false;
  std::vector<std::unique_ptr<Observer>> observers_;
};

}  // namespace weft::observe
