#include "hipsim/graphs.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace hipsim {
namespace {

enum Mode : std::uint8_t { global, thread_local_only, relaxed };

struct Origin {
  int mode;
  std::thread::id thread;
};

struct Captures {
  std::mutex mutex;
  std::map<void*, CapturePoint> streams;
  std::map<void*, Origin> origins;
  unsigned long long last_id = 0;
};

Captures& captures() {
  static auto* instance = new Captures;
  return *instance;
}

thread_local int own_mode = global;

}  // namespace

void Graph::run() const {
  std::set<std::size_t> done;
  while (done.size() < nodes.size()) {
    std::size_t index = nodes.size() - 1;
    while (done.contains(index) || !std::ranges::includes(done, nodes[index].after)) --index;
    nodes[index].work();
    done.insert(index);
  }
}

void begin_capture(void* stream, int mode) {
  const std::scoped_lock lock{captures().mutex};
  require(stream != nullptr && !captures().streams.contains(stream), capture_unsupported);
  captures().streams[stream].graph = std::make_shared<Graph>(Graph{.id = ++captures().last_id});
  captures().origins[stream] = {mode, std::this_thread::get_id()};
}

std::shared_ptr<Graph> end_capture(void* stream) {
  const std::scoped_lock lock{captures().mutex};
  require(captures().origins.erase(stream) == 1);
  const CapturePoint end = captures().streams[stream];
  std::erase_if(captures().streams, [&](const auto& entry) { return entry.second.graph == end.graph; });
  require(end.after.size() == end.graph->nodes.size(), capture_unjoined);
  return end.graph;
}

CapturePoint capture_point_of(void* stream) {
  const std::scoped_lock lock{captures().mutex};
  return captures().streams.contains(stream) ? captures().streams[stream] : CapturePoint{};
}

bool capture(void* stream, const std::function<void()>& work) {
  const std::scoped_lock lock{captures().mutex};
  if (!captures().streams.contains(stream)) return false;
  auto& [graph, after] = captures().streams[stream];
  graph->nodes.push_back({work, after});
  after.insert(graph->nodes.size() - 1);
  return true;
}

void join_capture(void* stream, const CapturePoint& point) {
  const std::scoped_lock lock{captures().mutex};
  require(std::ranges::any_of(captures().streams, [&](const auto& entry) { return entry.second.graph == point.graph; }),
          capture_isolation);
  CapturePoint& own = captures().streams.try_emplace(stream, point).first->second;
  require(own.graph == point.graph, capture_isolation);
  own.after.insert(point.after.begin(), point.after.end());
}

int exchange_capture_mode(int mode) { return std::exchange(own_mode, mode); }

void require_no_capture() {
  const std::scoped_lock lock{captures().mutex};
  for (const auto& [stream, origin] : captures().origins) {
    const bool concerns_this_thread = origin.thread == std::this_thread::get_id()
                                          ? origin.mode != relaxed
                                          : origin.mode == global && own_mode == global;
    require(own_mode == relaxed || !concerns_this_thread, capture_unsupported);
  }
}

}  // namespace hipsim
