#include "plugin/stand_in/comms.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>

#include "hip/abi.h"

extern "C" {
int hipPointerGetAttributes(weft::hip::PointerAttributes* attributes, const void* address);
int hipStreamCreateWithPriority(void** stream, unsigned flags, int priority);
int hipGetDevice(int* device);
int hipSetDevice(int device);
int hipMalloc(void** address, std::size_t bytes);
int hipFree(void* address);
int hipMemcpy(void* to, const void* from, std::size_t bytes, int kind);
int hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int kind, void* stream);
}

namespace stand_in {
namespace {

constexpr std::size_t max_requests = 32;

bool is_gpu_memory(const void* address) {
  constexpr int device_type = 2;
  weft::hip::PointerAttributes attributes{};
  return hipPointerGetAttributes(&attributes, address) == 0 && attributes.type == device_type;
}

/// A stream of the GPU that has `memory`, whichever is current on this thread. With a priority of its own, it never
/// waits behind a kernel. A copy on another GPU's stream would move to the null stream, and wait there.
void* stream_for(const void* memory) {
  static std::mutex mutex;
  static std::map<int, void*> streams;
  weft::hip::PointerAttributes owner{};
  if (hipPointerGetAttributes(&owner, memory) != 0 || owner.device < 0) return nullptr;
  const std::scoped_lock lock{mutex};
  void*& stream = streams[owner.device];
  if (stream != nullptr) return stream;
  int current = 0;
  hipGetDevice(&current);
  hipSetDevice(owner.device);
  hipStreamCreateWithPriority(&stream, 1, -1);
  hipSetDevice(current);
  return stream;
}

/// Plays a NIC's access to a GPU. One side is pageable memory, so the copy has ended on return.
void transfer(void* to, const void* from, std::size_t bytes) {
  void* stream = stream_for(from);
  if (stream == nullptr) stream = stream_for(to);
  require(stream != nullptr && hipMemcpyAsync(to, from, bytes, weft::hip::memcpy_default, stream) == 0,
          "GPU memory was freed while it was registered");
}

std::shared_ptr<Operation> with_buffer(std::size_t bytes) {
  auto operation = std::make_shared<Operation>();
  operation->buffer.resize(bytes);
  return operation;
}

template <typename Plain>
std::shared_ptr<Operation> holding(const Plain& value) {
  auto operation = with_buffer(sizeof value);
  std::memcpy(operation->buffer.data(), &value, sizeof value);
  return operation;
}

template <typename Plain>
Plain content_of(const Operation& operation) {
  Plain value{};
  std::memcpy(&value, operation.buffer.data(), sizeof value);
  return value;
}

bool has_ended(const Operation& operation) {
  if (operation.state == Operation::State::failed) throw std::runtime_error{"a request completed with an error"};
  return operation.state == Operation::State::done;
}

}  // namespace

void require(bool condition, const char* rule) {
  if (condition) return;
  ++census.misuses;
  throw std::runtime_error{rule};
}

FlushBuffer::FlushBuffer() {
  ++census.endpoints;
  if (!options.grants) return;
  constexpr std::uint64_t sentinel = 1;
  mutex.unlock();
  const bool is_made = hipMalloc(&memory_, sizeof sentinel) == 0 &&
                       hipMemcpy(memory_, &sentinel, sizeof sentinel, weft::hip::memcpy_default) == 0;
  mutex.lock();
  require(is_made, "the flush buffer cannot be made");
}

FlushBuffer::~FlushBuffer() {
  if (memory_ == nullptr) return;
  mutex.unlock();
  hipFree(memory_);
  mutex.lock();
}

Comm::Comm(std::shared_ptr<Endpoint> endpoint, const Address& peer, bool sends)
    : endpoint_{std::move(endpoint)},
      sends_{sends},
      own_{endpoint_->name(), endpoint_->new_tag()},
      peer_{endpoint_->resolve(peer.name)},
      peer_tag_{peer.tag} {
  if (sends) await_from_peer(sizeof(Address));
}

Comm::~Comm() {
  if (awaited_) endpoint_->cancel(*awaited_);
  if (requests_.empty()) return;
  ++census.invalidations;
  endpoint_->invalidate();
}

void Comm::await_from_peer(std::size_t bytes) {
  awaited_ = with_buffer(bytes);
  endpoint_->receive(awaited_, awaited_->buffer, own_.tag);
}

bool Comm::introduce() {
  endpoint_->progress();
  if (!introduction_) {
    const auto message = holding(own_);
    if (endpoint_->send(message, message->buffer, peer_, peer_tag_)) introduction_ = message;
    return false;
  }
  if (!has_ended(*introduction_) || (sends_ && !has_ended(*awaited_))) return false;
  if (sends_) peer_tag_ = content_of<Address>(*awaited_).tag;
  if (sends_ && options.grants) await_from_peer(sizeof(Grant));
  return true;
}

Registration* Comm::register_memory(std::span<std::byte> memory, int kind) {
  const bool on_gpu = kind == gpu_memory;
  require(kind == host_memory || (on_gpu && options.takes_gpu_memory), "that kind of memory is not supported");
  require(on_gpu == is_gpu_memory(memory.data()), "the memory is of another kind");
  if (on_gpu && options.failing == "regMr") throw std::runtime_error{"the driver for GPU memory is missing"};
  ++census.registrations;
  return &registrations_.emplace_back(Registration{memory, on_gpu});
}

void Comm::deregister(const Registration* registration) {
  std::erase_if(unflushed_, [&](const Request& request) { return request.registration == registration; });
  require(registrations_.remove_if([&](const Registration& own) { return &own == registration; }) == 1,
          "the registration is not this comm's");
  --census.registrations;
}

void Comm::check(std::span<std::byte> data, const Registration* registration, bool sends) const {
  endpoint_->require_valid();
  require(sends == sends_, "the comm goes the other way");
  require(requests_.size() < max_requests, "too many requests are in flight");
  require(data.size() <= options.max_bytes, "the message is too large");
  require(std::ranges::any_of(registrations_, [&](const Registration& own) { return &own == registration; }),
          "the registration is not this comm's");
  const std::span<std::byte> memory = registration->memory;
  require(data.data() >= memory.data() && data.data() + data.size() <= memory.data() + memory.size(),
          "the message is outside its registration");
}

Request* Comm::send(std::span<std::byte> data, int tag, const Registration* registration) {
  check(data, registration, true);
  if (options.failing == "isend") throw std::runtime_error{"the port is down"};
  if (options.grants) {
    endpoint_->progress();
    if (!has_ended(*awaited_)) return nullptr;
    const auto grant = content_of<Grant>(*awaited_);
    require(grant.tag == tag && grant.bytes >= data.size(), "the send does not match its receive");
  }
  const auto operation = with_buffer(registration->on_gpu ? data.size() : 0);
  if (registration->on_gpu) transfer(operation->buffer.data(), data.data(), data.size());
  if (!endpoint_->send(operation, registration->on_gpu ? operation->buffer : data, peer_, peer_tag_)) return nullptr;
  if (options.grants) await_from_peer(sizeof(Grant));
  return &requests_.emplace_back(Request{this, operation, data, registration});
}

Request* Comm::receive(std::span<std::byte> data, int tag, const Registration* registration) {
  check(data, registration, false);
  if (options.grants) {
    const auto grant = holding(Grant{data.size(), tag});
    if (!endpoint_->send(grant, grant->buffer, peer_, peer_tag_)) return nullptr;
  }
  const auto operation = with_buffer(registration->on_gpu ? data.size() : 0);
  endpoint_->receive(operation, registration->on_gpu ? operation->buffer : data, own_.tag);
  return &requests_.emplace_back(Request{this, operation, data, registration});
}

Request* Comm::flush(std::span<std::byte> data, const Registration* registration) {
  check(data, registration, false);
  if (!registration->on_gpu || data.empty()) return nullptr;
  ++census.flushes;
  const auto operation = with_buffer(0);
  operation->state = Operation::State::done;
  return &requests_.emplace_back(Request{this, operation, {}, nullptr});
}

bool Comm::test(Request& request, int* bytes) {
  if (options.break_after_bytes > 0 && census.bytes_received() >= options.break_after_bytes) {
    options.break_after_bytes = 0;
    endpoint_->invalidate();
  }
  endpoint_->progress();
  if (request.operation->state == Operation::State::pending) return false;
  const Request ended = request;
  requests_.remove_if([&](const Request& own) { return &own == &request; });
  has_ended(*ended.operation);
  if (bytes != nullptr) *bytes = static_cast<int>(ended.operation->bytes);
  if (ended.registration == nullptr) {
    for (; !unflushed_.empty(); unflushed_.pop_front()) {
      const Request& received = unflushed_.front();
      transfer(received.data.data(), received.operation->buffer.data(), received.operation->bytes);
    }
  } else if (!sends_) {
    const bool on_gpu = !ended.operation->buffer.empty();
    (on_gpu ? census.gpu_bytes_received : census.host_bytes_received) += ended.operation->bytes;
    if (on_gpu) unflushed_.push_back(ended);
  }
  return true;
}

Listener::Listener(int device)
    : endpoint_{Endpoint::of_this_thread(device)},
      address_{endpoint_->name(), endpoint_->new_tag()},
      call_{with_buffer(sizeof(Address))} {
  endpoint_->receive(call_, call_->buffer, address_.tag);
}

std::unique_ptr<Comm> Listener::accept() {
  endpoint_->progress();
  if (!has_ended(*call_)) return nullptr;
  if (!comm_) comm_ = std::make_unique<Comm>(endpoint_, content_of<Address>(*call_), false);
  return comm_->introduce() ? std::move(comm_) : nullptr;
}

}  // namespace stand_in
