#pragma once

#include <array>
#include <deque>

#include "os/memory_map.h"
#include "transport/verbs/queue_pair.h"

namespace weft::transport {

/// A payload is written one-sidedly into the peer's memory, and its frame follows on the same queue pair as a send,
/// which the peer sees only after the payload has landed.
///
/// To a switch or a bond, each queue pair is a flow of its own. Frames take turns on them. The pairs share one
/// completion queue and divide the queues' depth among them, so more pairs take hardly more memory.
class VerbsEndpoint final : public Endpoint {
 public:
  VerbsEndpoint(const VerbsRail& rail, const Region& fifo, const MemoryKey& key, std::uint32_t frames, bool on_gpu);

  [[nodiscard]] std::string address() const override;
  void connect(std::string_view peer_address) override;
  void send(const Frame& frame, const Payload& payload) override;
  bool write() override;
  bool poll(std::vector<Frame>& arrived) override;
  /// Any flush of the rail since the last arrival will do, whichever endpoint asked for it.
  [[nodiscard]] bool flush() override {
    return !on_gpu_ || rail_.flushes() != flushes_before_arrival_ || rail_.flush();
  }
  void fence() override;
  [[nodiscard]] const std::optional<std::string>& failure() const override { return failure_; }
  [[nodiscard]] bool is_idle() const override;

 private:
  /// What a peer needs to connect, and to write into the FIFO. Plain bytes, which the queue pairs' numbers follow.
  struct Address {
    PortAddress port;
    std::uint64_t fifo;
    std::uint64_t key;
  };
  /// A queue pair, and its counts of frames.
  struct Flow {
    QueuePair pair;
    std::uint64_t queued = 0;
    std::uint64_t posted = 0;
    std::uint64_t confirmed = 0;
    std::uint64_t must_confirm = 0;
  };
  struct Queued {
    Frame frame;
    Payload payload;
    std::uint32_t flow;
  };
  /// The same for all flows. The depths are in frames, and one that is sent takes up to two work requests.
  struct Shape {
    std::uint32_t flows;
    std::uint32_t receive_depth;
    std::uint32_t send_depth;
  };

  static Shape shape_for(const VerbsRail& rail, std::uint32_t frames);
  /// Posts those of the first `count` frames of the backlog that go on this flow.
  void post_sends(std::uint32_t flow, std::size_t count);
  void post_receive(std::uint32_t flow, std::uint64_t index);
  [[nodiscard]] Frame* frame_at(std::uint32_t flow, std::uint64_t index) const;

  const VerbsRail& rail_;
  bool on_gpu_;
  Shape shape_;
  std::uint32_t max_message_;
  Address own_;
  Address peer_{};
  os::MemoryMap frames_;  ///< for each flow, those being received and then those being sent
  MemoryKey frames_key_;
  VerbsPointer<ibv_cq> completions_;
  std::vector<Flow> flows_;

  std::deque<Queued> backlog_;
  std::array<std::uint32_t, 2> turns_{};  ///< the next flow for a small frame, and for a large one
  std::uint64_t flushes_before_arrival_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace weft::transport
