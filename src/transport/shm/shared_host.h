#pragma once

#include <sched.h>

#include <memory>
#include <optional>
#include <vector>

#include "os/memory_map.h"
#include "transport/shm/shm_fifo.h"
#include "weft/error.h"

namespace weft::transport {

/// One rank's view of the memory that the ranks of a host share: FIFOs for each pair of local ranks, who is still
/// there, and the first failure.
class SharedHost {
 public:
  /// Makes the memory. One rank does, and passes it to the others.
  static os::Descriptor create(int local_ranks, std::uint32_t slot_bytes);

  SharedHost(const os::Descriptor& memory, int local_rank, int local_ranks, std::uint32_t slot_bytes);
  SharedHost(const SharedHost&) = delete;
  SharedHost& operator=(const SharedHost&) = delete;
  ~SharedHost();

  [[nodiscard]] ShmFifo& fifo(int local_rank, Queue queue) {
    return *fifos_[local_rank * queue_count + static_cast<int>(queue)];
  }

  /// Each local rank has two buffers, for what it sends to all the others alike. Turns alternate
  /// between them. Messages in the FIFOs must say when one may be read or written.
  [[nodiscard]] std::byte* outbox(int local_rank, std::uint32_t turn) const {
    return outboxes_ + (std::size_t{2} * local_rank + turn % 2) * outbox_bytes_;
  }
  [[nodiscard]] std::size_t outbox_bytes() const { return outbox_bytes_; }

  /// Marks this local rank as taken for as long as the calling thread lives, or until it calls `leave`. The kernel
  /// takes the mark away if the process dies, whatever its children inherited.
  void arrive();
  void leave();
  /// Tells the others that this local rank will send no more. Any thread may call this.
  void withdraw();
  /// Ends this local rank's own sleep.
  void wake();
  /// Notices local ranks whose process has died. Only valid once all have arrived.
  void look_for_departures();
  [[nodiscard]] bool is_gone(int local_rank) const;
  /// Whether it is gone without having left.
  [[nodiscard]] bool has_died(int local_rank) const;

  /// Whether the host's ranks outnumber the CPUs that they may use, or that this one's quota is worth.
  [[nodiscard]] bool is_crowded() const;
  /// Tells the others on which CPU this local rank runs, or -1 for none. That is only a hint: ranks move unnoticed.
  void note_cpu(int cpu);
  [[nodiscard]] int cpu_of(int local_rank) const;
  /// The CPUs that the other local ranks have noted.
  [[nodiscard]] cpu_set_t cpus_of_others() const;

  /// The first failure that any local rank has published.
  void publish(const Error& error);
  [[nodiscard]] std::optional<Error> published_failure() const;

  /// Whether the kernel lets this process read another local rank's private memory.
  [[nodiscard]] bool can_read_memory_of(int local_rank) const;
  /// Copies from another local rank's private memory, in one pass. Returns false, with `errno` set, if that fails.
  [[nodiscard]] bool read_memory_of(int local_rank, std::uintptr_t from, std::byte* to, std::size_t bytes) const;

 private:
  struct Header;
  struct LocalRank;

  [[nodiscard]] Header& header() const;
  [[nodiscard]] LocalRank& state_of(int local_rank) const;

  os::MemoryMap memory_;
  int local_rank_;
  int local_ranks_;
  std::size_t outbox_bytes_;
  std::byte* outboxes_;
  std::uint64_t cookie_;  ///< peers read this to prove that a process id means this process to them
  std::vector<std::unique_ptr<ShmFifo>> fifos_;
};

}  // namespace weft::transport
