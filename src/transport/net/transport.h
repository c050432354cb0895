#pragma once

// What a network transport implements. RailLink and Connection add fragments, flow control and failover to any of them.

#include <sched.h>

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "transport/net/frame.h"
#include "transport/plugin/options.h"
#include "transport/verbs/options.h"

namespace weft::transport {

/// A job has no more rails than a mask has bits.
inline constexpr int max_rails = 32;

/// Memory that a NIC is to reach.
struct Region {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  int dmabuf = -1;  ///< for GPU memory, where the peer-memory driver is missing
  std::uint64_t dmabuf_offset = 0;
  /// Tells this memory from any other that has its address at another time, as HIP's buffer id does. 0 if unknown.
  std::uint64_t identity = 0;

  [[nodiscard]] bool holds(const std::byte* address) const { return address >= data && address < data + bytes; }
};

/// A region's registration with one rail. Only the rail's transport knows what it points to.
using MemoryKey = std::shared_ptr<void>;

/// A place in a registered region, as the rank that owns the region names it.
struct RemoteAddress {
  std::uint64_t address = 0;
  std::uint32_t key = 0;  ///< from that rank's `Rail::remote_key`
};

/// One end of a reliable connection over a rail. It writes each payload into the peer's memory, and the peer gets the
/// frame only once its payload has landed. Frames may overtake each other. Nothing blocks but `address`, `connect` and
/// `flush`. After any error it stays failed.
class Endpoint {
 public:
  struct Payload {
    const std::byte* data = nullptr;
    const void* key = nullptr;  ///< of the region that holds it
    std::uint64_t fifo_offset = 0;
    bool on_gpu = false;
    bool confirm = false;                       ///< `is_idle` is to wait until it and all before it have arrived
    std::optional<RemoteAddress> outside_fifo;  ///< where it lands instead of at `fifo_offset`
  };

  Endpoint() = default;
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  virtual ~Endpoint() = default;

  /// Until this is true, `address` and `connect` wait, perhaps for as long as the GPU's kernels run.
  [[nodiscard]] virtual bool has_address() const { return true; }
  /// The bytes that the peer's `connect` needs.
  [[nodiscard]] virtual std::string address() const = 0;
  /// It may wait for a moment, and may run for several endpoints at once, each on a thread of its own.
  virtual void connect(std::string_view peer_address) = 0;

  /// Queues a frame.
  virtual void send(const Frame& frame, const Payload& payload) = 0;
  /// Posts as many queued frames as the device has room for. Returns whether it posted any.
  virtual bool write() = 0;
  /// Appends the frames that have arrived. Returns whether anything moved.
  virtual bool poll(std::vector<Frame>& arrived) = 0;
  /// Begins a flush, so that several endpoints' can overlap. `flush` must follow before the next `poll`.
  virtual void start_flush() {}
  /// Makes the payloads that have arrived visible to the GPU, if the FIFO is on one. Returns whether that worked.
  [[nodiscard]] virtual bool flush() = 0;
  /// Stops the connection. After this, and one more `poll`, no write of the peer's can land any more.
  virtual void fence() = 0;

  [[nodiscard]] virtual const std::optional<std::string>& failure() const = 0;
  /// Whether everything has been posted, and all that asked for confirmation has it.
  [[nodiscard]] virtual bool is_idle() const = 0;
};

/// One port of a NIC.
class Rail {
 public:
  Rail() = default;
  Rail(const Rail&) = delete;
  Rail& operator=(const Rail&) = delete;
  virtual ~Rail() = default;

  /// As in "mlx5_0:1".
  [[nodiscard]] virtual std::string name() const = 0;
  /// As the topology names the NIC.
  [[nodiscard]] virtual const std::string& device_name() const = 0;
  /// The CPUs near the NIC; all if the system does not say.
  [[nodiscard]] virtual cpu_set_t near_cpus() const = 0;
  /// Where the port sits, such as its PCI address: the same on hosts that are alike. Empty if that is not known.
  [[nodiscard]] virtual std::string position() const { return {}; }
  [[nodiscard]] virtual bool is_up() const = 0;
  /// Whether an endpoint that has failed may hold its resources until the rail is closed.
  [[nodiscard]] virtual bool keeps_failed_endpoints() const { return false; }
  /// Whether the port or the device has failed since the last call.
  virtual bool has_just_failed() = 0;

  /// Throws with the cause and, if it knows one, the fix. A region with an identity may get the key that someone
  /// already holds for it. One without never does, since its address may have been freed and reused.
  [[nodiscard]] virtual MemoryKey register_memory(const Region& region, bool writable) const = 0;
  /// What lets a peer on this rail write into a region that was registered as writable.
  [[nodiscard]] virtual std::uint32_t remote_key(const MemoryKey& key) const = 0;
  /// An endpoint whose peer writes into `fifo`, and may send `frames` frames before this side polls.
  [[nodiscard]] virtual std::unique_ptr<Endpoint> create_endpoint(const Region& fifo, const MemoryKey& key,
                                                                  std::uint32_t frames, bool on_gpu) const = 0;
};

struct NetworkOptions {
  enum class Rdma : std::uint8_t { never, where_possible, required };

  Rdma rdma = Rdma::never;
  VerbsOptions verbs;
  PluginOptions plugin;
  /// By device name. If none is found, those near the calling thread's CPUs are used.
  std::vector<std::string> nearest_nics;
  int streams = 1;  ///< TCP streams to each peer; the same on all ranks
  bool tcp_is_an_error = false;
  std::chrono::milliseconds silence_limit{20'000};
  bool may_use_verbs = true;  ///< a plug-in may still be used without
  /// A page of the rank's GPU that rails may write to, if GPUDirect is wanted. Endpoints on the GPU need it to flush.
  std::shared_ptr<const Region> gpu_page;
  /// How long a closing network that has delivered everything waits for its peers to hang up.
  std::chrono::milliseconds linger_for{5000};
};

struct Transport {
  /// This host's rails, whether up or not, in an order that is the same on hosts that are alike.
  std::vector<std::unique_ptr<Rail>> (*open_rails)(const NetworkOptions& options);
  /// What the transport lacks on this host, such as its library. Empty if it lacks nothing.
  std::string_view (*why_unavailable)();
  /// Whether its rails may be given GPU memory that was imported from another process. ROCm can make a dma-buf only of
  /// a process's own allocations, and a plug-in may ask for one.
  bool takes_imported_memory = false;
};

/// In the order of preference. A rank uses the first that has any rail.
std::span<const Transport> transports();

/// What keeps every transport from being tried. Empty if one can be.
std::string why_no_transport();

}  // namespace weft::transport
