#pragma once

#include <functional>

namespace weft::os {

/// Runs `work` if the process exits while this object lives. Later objects' work comes first, and none runs in a forked
/// child.
class AtExit {
 public:
  explicit AtExit(std::function<void()> work);
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit();

 private:
  static void run_all();

  std::function<void()> work_;
  int process_;
};

}  // namespace weft::os
