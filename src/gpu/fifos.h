#pragma once

#include <memory>
#include <vector>

#include "gpu/fifo_layout.h"
#include "gpu/kernels/launch.h"
#include "memory/gpu_export.h"
#include "os/descriptor.h"

namespace weft::gpu {

/// Memory that others may write while the owner's kernel reads it, which ordinary GPU memory does not keep coherent.
/// It is uncached where the runtime offers that, and otherwise fine-grained.
hip::Memory allocate_coherent(const hip::Runtime& runtime, std::size_t bytes, bool* is_uncached = nullptr);

/// What another rank of the host needs to map a rank's FIFOs. Plain bytes.
struct FifoHandle {
  memory::GpuExport memory;
  bool is_uncached;
};

/// A communicator's slots on GPUs outside it.
struct RelayedSlots {
  /// For each of the fabric's relays, where each local rank's `FifoLayout::bytes_on_a_relay` start.
  std::vector<std::vector<std::byte*>> by_relay;
  std::shared_ptr<void> owner;
};

/// The memory through which a host's GPUs talk. All members work on the current device.
class Fifos {
 public:
  Fifos(const hip::Device& device, FifoLayout layout, int local_rank, RelayedSlots relayed = {});

  /// Gives this rank's FIFOs new GPU memory, at an address that they have not had since they were last connected. It
  /// holds what was saved, or else no message.
  FifoHandle allocate();
  /// Maps the FIFOs of all local ranks, whether or not this process can see their GPUs. Throws if that fails.
  void connect(const std::vector<FifoHandle>& handles);

  /// Keeps the flags in host memory, and the messages that a receive may still come for. No kernel may be using them.
  void save();
  void forget_saved() { saved_ = std::vector<std::byte>{}; }
  /// Lets go of all GPU memory.
  void release();

  /// Puts each local rank in a group. FIFOs that involve more than one lie in `file`, which has `bytes_of_all`.
  void stage_between(std::vector<int> groups, const os::Descriptor& file);
  [[nodiscard]] std::size_t bytes_of_all() const { return layout_.local_ranks() * layout_.bytes(); }

  /// What `allocate` takes. A rank that is alone in its group needs none.
  [[nodiscard]] std::size_t gpu_bytes() const;
  /// Whether some lie in host memory, because not all of the host's GPUs can share theirs.
  [[nodiscard]] bool are_staged() const { return on_host_ != nullptr; }
  /// Whether those of all local ranks lie in uncached GPU memory.
  [[nodiscard]] bool are_uncached() const { return are_uncached_ && !on_host_; }

  /// The caller must fill in `gone` and `rank`.
  [[nodiscard]] FifoPair fifos_to(int local_rank, std::uint32_t channel, plan::Way way = {}) const;
  /// The slots for small calls from a local rank, which may be this one, and those to it.
  [[nodiscard]] std::pair<std::byte*, std::byte*> small_slots_with(int local_rank) const;

 private:
  /// Where `holder` keeps what passes between this rank and `local_rank`.
  [[nodiscard]] std::byte* memory_of(int holder, int local_rank) const;
  void clear_flags(std::byte* memory) const;
  /// Gives `copy` the offset and length of each part that is saved, and its place in `saved_`.
  template <typename Copy>
  void for_each_saved_part(const Copy& copy);

  hip::Device device_;
  const hip::Runtime& runtime_;
  FifoLayout layout_;
  int local_rank_;
  RelayedSlots relayed_;
  std::vector<int> groups_;
  bool are_uncached_ = false;
  hip::Memory on_host_;
  /// By local rank. Ranks in one process share ownership, so none can free what another's kernel still writes to.
  std::vector<std::shared_ptr<std::byte>> on_gpus_;
  std::vector<std::shared_ptr<std::byte>> passed_over_;
  std::vector<std::byte> saved_;
};

}  // namespace weft::gpu
