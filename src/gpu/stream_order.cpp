#include "gpu/stream_order.h"

#include "diag/fail.h"

namespace weft::gpu {

std::optional<unsigned long long> StreamOrder::capture_of(hip::Stream stream) const {
  int status = hip::capture_none;
  unsigned long long capture = 0;
  runtime_.check(runtime_.stream_get_capture_info(stream, &status, &capture), "use the stream");
  return status == hip::capture_none ? std::nullopt : std::optional{capture};
}

// Equal handles prove nothing: a stream may have been destroyed and its handle reused, and the per-thread stream has
// one handle for all threads.
void StreamOrder::follow(hip::Stream stream) const {
  if (current_->started) {
    runtime_.check(runtime_.stream_wait_event(stream, current_->last.get(), 0), "order the stream after the last call");
  }
}

void StreamOrder::lead(hip::Stream stream) {
  runtime_.check(runtime_.event_record(current_->last.get(), stream), "record an event");
  current_->started = true;
}

bool StreamOrder::begin(std::span<const hip::Stream> streams) {
  for (const hip::Stream& stream : streams) {
    const auto capture = capture_of(stream);
    Chain* chain = capture ? &captured_ : &eager_;
    const bool another_capture = capture != chain->capture;
    if (&stream != streams.data() && (chain != current_ || another_capture)) {
      fail(ErrorCode::invalid_usage, "a group's streams must all be in the same graph capture, or in none.");
    }
    if (another_capture) captured_ = {std::move(captured_.last), false, capture};
    if (another_capture) has_captured_ = true;
    current_ = chain;
    follow(stream);
    if (&stream != &streams.back()) lead(stream);
  }
  return current_ == &captured_;
}

void StreamOrder::end(std::span<const hip::Stream> streams) {
  lead(streams.back());
  for (const hip::Stream stream : streams.first(streams.size() - 1)) follow(stream);
}

void StreamOrder::drain() const {
  const hip::OutsideCapture outside{runtime_};
  static_cast<void>(
      runtime_.tolerate(has_captured_ ? runtime_.device_synchronize() : runtime_.event_synchronize(eager_.last.get())));
}

}  // namespace weft::gpu
