#pragma once

#include <algorithm>

#include "gpu/code_object.h"
#include "gpu/kernels/launch.h"
#include "plan/call.h"

namespace weft::gpu {

/// Packs a group's calls into as few launches as hold them, on one stream.
class Launcher {
 public:
  /// `done`, if any, completes with the last launch.
  Launcher(const hip::Runtime& runtime, const Kernels& kernels, const Context& context, hip::Stream stream,
           hip::Event done);

  [[nodiscard]] hip::Stream stream() const { return stream_; }

  /// From now on, messages are written back even where the FIFOs would not need it.
  void write_messages_back() { group_.context.fences = std::max(group_.context.fences, Fences::messages); }
  void add(const Work& work);
  /// These launch straight-line code at once, after what has been added.
  void launch(DirectLaunch direct);
  void launch(SmallLaunch::Pattern pattern, SmallLaunch small);
  void launch(SmallNormLaunch fused);
  void launch(MoeKernel kernel, std::uint32_t blocks, void* argument) const {
    launch(kernels_.moe[static_cast<std::size_t>(kernel)], blocks, argument);
  }
  /// Launches the kernel for the call's epilogue, after what has been added.
  void launch_epilogue(const plan::Call& call);
  /// Transfers come after all works, and those of one launch run at once.
  [[nodiscard]] std::uint32_t room_for_transfers() const {
    return (max_items - group_.works) * transfers_per_item - group_.transfers;
  }
  void add(Transfer transfer, std::uint32_t chunk_bytes, bool is_remote, Timing* timing);
  /// Launches what has been added.
  void flush();

 private:
  void launch(const Kernel& kernel, std::uint32_t blocks, void* argument) const;
  void launch_alone(const Kernel& kernel, const Work& work) const;
  void clear();

  const hip::Runtime& runtime_;
  const Kernels& kernels_;
  hip::Stream stream_;
  hip::Event done_;
  GroupLaunch group_;
  std::uint8_t bells_ = 0;  ///< that its transfers have taken
};

}  // namespace weft::gpu
