#include "comm/trace.h"

#include <filesystem>

namespace weft::comm {
namespace {

using std::chrono::nanoseconds;

constexpr int format_version = 1;
constexpr std::size_t most_expected = 4096;

std::string json_string(std::string_view untrusted) {
  std::string quoted = "\"";
  for (const char character : printable(untrusted, 300)) {
    if (character == '"' || character == '\\') quoted += '\\';
    quoted += character;
  }
  return quoted + '"';
}

std::string microseconds(nanoseconds time) { return text("{}.{:03}", time.count() / 1000, time.count() % 1000); }

}  // namespace

Trace::Trace(const std::string& folder, std::uint32_t communicator, int rank, int ranks,
             const std::optional<Device>& device)
    : rank_{rank}, file_{nullptr, std::fclose} {
  std::error_code ignored;  // opening the file says what is wrong
  std::filesystem::create_directories(folder, ignored);
  const std::string path = text("{}/weft-{:08x}-rank{}.json", folder, communicator, rank);
  file_.reset(std::fopen(path.c_str(), "we"));
  if (const int error = errno; !file_) fail_system(error, "create WEFT_TRACE's file " + printable(path, 400));
  std::string gpu = "none";
  if (device) {
    gpu = text("{} at {}", device->number, device->address ? device->address->str() : "?");
    timings_ = hip::allocate_pinned(*device->runtime, most_expected * sizeof(gpu::Timing));
    ns_per_tick_ = 1e6 / std::max(device->runtime->attribute(hip::attribute_clock_khz, device->number), 1);
  }
  const std::string head = text(
      R"([{{"ph":"M","name":"process_name","pid":{0},"args":{{"name":{1},"weft_trace":{2},"communicator":"{3:08x}","rank":{0},"ranks":{4},"host":{5},"gpu":"{6}"}}}})",
      rank, json_string(text("rank {} on {}", rank, host_name())), format_version, communicator, ranks,
      json_string(host_name()), gpu);
  std::fputs(head.c_str(), file_.get());
  for (const auto& [thread, name] : {std::pair{1, "CPU"}, {2, "GPU"}}) {
    std::fputs(text(",\n"
                    R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
                    rank, thread, name)
                   .c_str(),
               file_.get());
  }
}

void Trace::finish() {
  flush();
  const std::scoped_lock lock{mutex_};
  if (!std::exchange(finished_, true)) std::fputs("]\n", file_.get());
}

void Trace::write(const Event& event, int thread, nanoseconds start, nanoseconds length, nanoseconds waited) {
  const std::string line = text(
      ",\n"
      R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{},)"
      R"("args":{{"number":{},"algorithm":"{}","bytes":{},"wait_us":{}}}}})",
      event.name, rank_, thread, microseconds(start), microseconds(length), event.number, event.algorithm, event.bytes,
      microseconds(waited));
  if (!finished_) std::fputs(line.c_str(), file_.get());
}

void Trace::add(const Event& event, Clock::time_point start, nanoseconds waited) {
  const std::scoped_lock lock{mutex_};
  write(event, 1, start.time_since_epoch(), std::max<nanoseconds>(Clock::now() - start, {}), waited);
}

gpu::Timing* Trace::expect(const Event& event) {
  const std::scoped_lock lock{mutex_};
  if (expected_.size() == most_expected) return nullptr;
  gpu::Timing* timing = reinterpret_cast<gpu::Timing*>(timings_.get()) + ever_expected_++ % most_expected;
  *timing = {};
  return expected_.emplace_back(Expected{event, Clock::now(), timing}).timing;
}

void Trace::flush() {
  const std::scoped_lock lock{mutex_};
  const auto time_of = [&](std::uint64_t ticks) {
    return nanoseconds{static_cast<std::int64_t>(static_cast<long double>(ticks) * ns_per_tick_)};
  };
  const auto unfinished = std::ranges::find_if(expected_, [](const Expected& call) {
    return std::atomic_ref{call.timing->end}.load(std::memory_order_acquire) == 0;
  });
  for (auto call = expected_.begin(); call != unfinished; ++call) {
    gpu_epoch_ = std::max(gpu_epoch_, call->enqueued.time_since_epoch() - time_of(call->timing->start));
  }
  for (auto call = expected_.begin(); call != unfinished; ++call) {
    const gpu::Timing& timing = *call->timing;
    write(call->event, 2, gpu_epoch_ + time_of(timing.start), time_of(timing.end - timing.start),
          time_of(timing.waited));
  }
  expected_.erase(expected_.begin(), unfinished);
  std::fflush(file_.get());
}

}  // namespace weft::comm
