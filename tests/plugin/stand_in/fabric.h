#pragma once

#include <netinet/in.h>
#include <rdma/fi_endpoint.h>

#include <map>
#include <memory>
#include <span>
#include <vector>

namespace stand_in {

/// One tagged send or receive.
struct Operation {
  enum class State : std::uint8_t { pending, done, failed };

  fi_context2 context{};
  State state = State::pending;
  std::size_t bytes = 0;
  std::vector<std::byte> buffer;  ///< for a message that is not in its owner's memory
};

/// The GPU memory of an endpoint on aws-ofi-nccl's RDMA protocol, with the same calls of HIP's. As there, they hold up
/// only the calling thread.
class FlushBuffer {
 public:
  FlushBuffer();
  FlushBuffer(const FlushBuffer&) = delete;
  FlushBuffer& operator=(const FlushBuffer&) = delete;
  ~FlushBuffer();

 private:
  void* memory_ = nullptr;
};

/// A reliable, unconnected endpoint of libfabric's `tcp` provider, on loopback. It moves data only in `progress`.
/// A failure throws.
class Endpoint {
 public:
  /// Throws unless libfabric has the provider.
  static void find_provider();
  /// As in aws-ofi-nccl, all comms that one thread makes on a device share an endpoint.
  static std::shared_ptr<Endpoint> of_this_thread(int device);

  Endpoint();

  [[nodiscard]] const sockaddr_in& name() const { return name_; }
  [[nodiscard]] std::uint64_t new_tag() { return ++last_tag_; }
  [[nodiscard]] fi_addr_t resolve(const sockaddr_in& peer);

  /// Returns false if the provider cannot take it now.
  [[nodiscard]] bool send(const std::shared_ptr<Operation>& operation, std::span<std::byte> data, fi_addr_t to,
                          std::uint64_t tag);
  void receive(const std::shared_ptr<Operation>& operation, std::span<std::byte> data, std::uint64_t tag);
  void cancel(Operation& operation);
  void progress();

  /// Ends all operations at once. Every comm on this endpoint fails from then on.
  void invalidate() { endpoint_.reset(); }
  void require_valid() const;

 private:
  struct Close {
    template <typename Object>
    void operator()(Object* object) const {
      fi_close(&object->fid);
    }
  };
  template <typename Object>
  using Owned = std::unique_ptr<Object, Close>;

  void end(void* context, Operation::State state, std::size_t bytes);

  FlushBuffer flush_buffer_;
  std::map<void*, std::shared_ptr<Operation>> pending_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> peers_;
  Owned<fid_cq> completions_;
  Owned<fid_ep> endpoint_;
  sockaddr_in name_{};
  std::uint64_t last_tag_ = 0;
};

}  // namespace stand_in
