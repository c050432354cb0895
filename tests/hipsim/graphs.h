#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "hipsim/machine.h"

namespace hipsim {

/// Work in the order of its capture, each piece with all that it has to follow.
struct Graph {
  struct Node {
    std::function<void()> work;
    std::set<std::size_t> after;
  };
  std::vector<Node> nodes;
  unsigned long long id = 0;

  /// Always takes the latest node that may run, so that a missing dependency shows.
  void run() const;
};

/// A place in a capture: where a stream is, or where an event was recorded. `graph` is null outside any.
struct CapturePoint {
  std::shared_ptr<Graph> graph;
  std::set<std::size_t> after;
};

void begin_capture(void* stream, int mode);
std::shared_ptr<Graph> end_capture(void* stream);
CapturePoint capture_point_of(void* stream);
/// Returns false if the stream is not being captured.
bool capture(void* stream, const std::function<void()>& work);
/// Makes the stream follow a point, and so draws it into that capture.
void join_capture(void* stream, const CapturePoint& point);

int exchange_capture_mode(int mode);
/// Refuses a call that allocates or waits, if a capture forbids that to this thread.
void require_no_capture();

}  // namespace hipsim
