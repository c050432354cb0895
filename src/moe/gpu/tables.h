#pragma once

#include "moe/gpu/inboxes.h"

namespace weft::moe {

/// Owns what a Moe's kernels keep in the GPU's ordinary memory. The device must be current.
class DeviceTables {
 public:
  DeviceTables(const SetUp& set_up, const Inboxes& inboxes, gpu::GpuBackend& backend);

  [[nodiscard]] const gpu::MoeTables& get() const { return tables_; }
  /// What a dispatch writes in place of a handle that it only follows.
  [[nodiscard]] std::byte* spare_handle() const { return spare_handle_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// No kernel of this Moe may be running.
  void place(const Placement& placement);

 private:
  template <typename T>
  T* allocate(std::size_t count);
  template <typename T>
  void write(const T* to, const std::vector<T>& values) const;
  template <typename T>
  T* upload(const std::vector<T>& values);

  void describe_host(const Inboxes& inboxes, gpu::HostSignals& signals);
  void make_messages();

  const hip::Runtime& runtime_;
  Shape shape_;
  std::vector<gpu::MoePlace> places_;  ///< of all slots
  std::vector<hip::Memory> memory_;
  std::size_t bytes_ = 0;
  gpu::MoeTables tables_;
  std::byte* spare_handle_ = nullptr;
};

}  // namespace weft::moe
