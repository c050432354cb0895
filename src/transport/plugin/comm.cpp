#include "transport/plugin/comm.h"

#include <utility>

#include "transport/socket.h"

namespace weft::transport::plugin {
namespace {

/// One request is kept for a flush.
constexpr std::size_t most_messages = abi::max_requests - 1;
constexpr std::chrono::seconds flush_limit{10};

}  // namespace

Comm::~Comm() {
  deregister_all();
  api_.close(handle_, direction_);
}

void* Comm::registration_of(const Memory& memory) {
  auto found = registrations_.find(&memory);
  if (found == registrations_.end()) {
    found = registrations_.emplace(&memory, api_.register_memory(handle_, device_, memory.region, memory.on_gpu)).first;
  }
  return found->second;
}

void Comm::deregister(const Memory& memory) {
  if (const auto entry = registrations_.extract(&memory)) api_.deregister_memory(handle_, entry.mapped());
}

void Comm::deregister_all() {
  for (const auto& entry : std::exchange(registrations_, {})) api_.deregister_memory(handle_, entry.second);
}

void Comm::require_unbroken() const {
  if (is_broken_) fail(ErrorCode::system, "an earlier request has failed.");
}

bool Comm::post(const Memory& memory, std::span<std::byte> data) {
  require_unbroken();
  if (requests_.size() == most_messages) return false;
  void* registration = registration_of(memory);
  void* request = direction_ == Direction::send ? api_.send(handle_, data, registration)
                                                : api_.receive(handle_, data, registration);
  if (request != nullptr) requests_.push_back(request);
  return request != nullptr;
}

std::optional<std::size_t> Comm::reap() {
  if (requests_.empty()) return std::nullopt;
  require_unbroken();
  try {
    const std::optional<std::size_t> bytes = api_.test(requests_.front());
    if (bytes) requests_.pop_front();
    return bytes;
  } catch (const Error&) {
    is_broken_ = true;
    throw;
  }
}

void Comm::start_flush(const Memory& memory, std::span<std::byte> data) {
  require_unbroken();
  if (!flush_) flush_ = api_.flush(handle_, data, registration_of(memory));
}

void Comm::flush(const Memory& memory, std::span<std::byte> data) {
  start_flush(memory, data);
  void* request = std::exchange(flush_, std::nullopt).value_or(nullptr);
  try {
    for (const Deadline deadline = Clock::now() + flush_limit; request != nullptr && !api_.test(request);) {
      if (Clock::now() > deadline) fail(ErrorCode::system, "a flush has taken over {} s.", flush_limit.count());
    }
  } catch (const Error&) {
    requests_.push_back(request);
    is_broken_ = true;
    throw;
  }
}

}  // namespace weft::transport::plugin
