#pragma once

// A network plug-in for tests. It is as strict as the strictest of aws-ofi-nccl and NCCL's own net_ib:
//
// - `connect` and `accept` never block, and need several calls. `connect` keeps its state in the handle.
// - A comm takes 32 requests, and one more is an error. So is a message that is too large, or outside its registration.
// - A registration holds for one comm, and names the right kind of memory.
// - Nothing moves between calls, and a request cannot be cancelled.
// - What arrives for a GPU is visible there only after a flush.
// - An endpoint lives only while a comm or a listener holds it. With grants, making or ending one waits for the GPU.

#include <deque>
#include <list>
#include <mutex>
#include <string>

#include "plugin/stand_in/census.h"
#include "plugin/stand_in/fabric.h"

namespace stand_in {

// NCCL_PTR_HOST and NCCL_PTR_CUDA.
constexpr int host_memory = 1;
constexpr int gpu_memory = 2;

/// `init` reads these from the environment.
struct Options {
  int devices = 1;                   ///< STAND_IN_DEVICES
  std::size_t max_bytes = 1U << 30;  ///< STAND_IN_MAX_BYTES
  /// STAND_IN_GRANTS=1: a send starts only once its receive is posted, as in net_ib and on EFA's RDMA protocol.
  bool grants = false;
  bool takes_gpu_memory = true;  ///< STAND_IN_GPU
  /// STAND_IN_BREAK_AFTER: once the process has received this many bytes, an endpoint fails.
  std::uint64_t break_after_bytes = 0;
  std::string failing;  ///< STAND_IN_FAIL: init, isend, or regMr for GPU memory
};

/// The tables' functions take it. It guards the options, the census and all comms.
inline std::mutex mutex;
inline Options options;
inline Census census;

/// Counts a misuse and throws, unless the condition holds.
void require(bool condition, const char* rule);

/// Where a comm or a listener takes messages.
struct Address {
  sockaddr_in name;
  std::uint64_t tag;
};

struct Registration {
  std::span<std::byte> memory;
  bool on_gpu;
};

class Comm;

struct Request {
  Comm* comm;
  std::shared_ptr<Operation> operation;
  std::span<std::byte> data;
  const Registration* registration;  ///< null for a flush
};

class Comm {
 public:
  Comm(std::shared_ptr<Endpoint> endpoint, const Address& peer, bool sends);
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  /// Tells the peer this comm's address. A sender also waits for the receiver's. Returns whether that is done.
  bool introduce();

  Registration* register_memory(std::span<std::byte> memory, int kind);
  void deregister(const Registration* registration);

  /// Each gives null if it is to be called again.
  Request* send(std::span<std::byte> data, int tag, const Registration* registration);
  Request* receive(std::span<std::byte> data, int tag, const Registration* registration);
  Request* flush(std::span<std::byte> data, const Registration* registration);
  /// Frees a request that has ended.
  bool test(Request& request, int* bytes);

 private:
  /// Says that a receive is posted.
  struct Grant {
    std::size_t bytes;
    int tag;
  };

  void check(std::span<std::byte> data, const Registration* registration, bool sends) const;
  void await_from_peer(std::size_t bytes);

  std::shared_ptr<Endpoint> endpoint_;
  bool sends_;
  Address own_;
  fi_addr_t peer_;
  std::uint64_t peer_tag_;
  std::shared_ptr<Operation> introduction_;
  std::shared_ptr<Operation> awaited_;  ///< by a sender: the receiver's address, and then each grant
  std::list<Registration> registrations_;
  std::list<Request> requests_;
  std::deque<Request> unflushed_;
};

/// Accepts one comm.
class Listener {
 public:
  explicit Listener(int device);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { endpoint_->cancel(*call_); }

  [[nodiscard]] const Address& address() const { return address_; }
  std::unique_ptr<Comm> accept();

 private:
  std::shared_ptr<Endpoint> endpoint_;
  Address address_;
  std::shared_ptr<Operation> call_;
  std::unique_ptr<Comm> comm_;
};

}  // namespace stand_in
