#pragma once

// The tokens that a dispatch sends for one source, and the slots that they have chosen. A platform's header must be
// included first.

#include "gpu/kernels/moe/mail.h"

namespace weft::gpu {

/// The rank's own tokens are in the call's buffers. A guest's have come in a message, as they travel.
class MoeSource {
 public:
  WEFT_DEVICE MoeSource(const MoeDispatchLaunch& launch, const MoeMail& mail, std::uint32_t guest)
      : mail_{mail},
        tables_{launch.call.tables},
        ids_{address_of(launch.ids)},
        id_bytes_{launch.id_bytes},
        id_stride_{launch.id_bytes * tables_.top_k},
        are_slots_{guest != 0 || launch.id_bytes == 0},
        count_{launch.call.tokens} {
    if (guest != 0) {
      const std::uint64_t rows = mail.guests_message(guest);
      const auto tokens = static_cast<std::uint32_t>(device::constant(pointer_to<MoeEnvelope>(rows) - 1).tokens);
      count_ = lesser(tokens, tables_.max_tokens);
      ids_ = rows + launch.code_bytes + 4 * (launch.scale_words() + tables_.top_k);
      id_stride_ = launch.call.message_stride;
      return;
    }
    if (are_slots_) {
      const MoeHandle handle = mail.open_handle();
      is_sound_ = handle.owner == tables_.owner;
      count_ = mail.tokens_in(handle, tables_.rank);
      ids_ = address_of(mail.words(launch.call.handle, tables_.handle.slots));
      id_stride_ = 4 << tables_.choice_shift;
    } else if (launch.token_count != nullptr) {
      count_ = device::constant(launch.token_count);
    }
    if (count_ <= launch.call.tokens) return;
    mail.report(plan::MoeFault::Kind::bad_token_count, tables_.rank, launch.call.tokens,
                static_cast<std::int32_t>(count_));
    is_sound_ = false;
    count_ = 0;
  }

  [[nodiscard]] WEFT_DEVICE std::uint32_t count() const { return count_; }
  /// False if this thread has found a mistake so far. That has been reported.
  [[nodiscard]] WEFT_DEVICE bool is_sound() const { return is_sound_; }

  /// Past the source's choices, it is -1.
  [[nodiscard]] WEFT_DEVICE std::int32_t load_id(std::uint32_t token, std::uint32_t choice) const {
    if (token >= count_ || choice >= tables_.top_k) return -1;
    const std::uint64_t ids = ids_ + std::uint64_t{token} * id_stride_;
    if (are_slots_ || id_bytes_ == 4) return fetch(pointer_to<std::int32_t>(ids) + choice);
    const std::int64_t id = fetch(pointer_to<std::int64_t>(ids) + choice);
    return id == static_cast<std::int32_t>(id) ? static_cast<std::int32_t>(id) : id < 0 ? INT32_MIN : INT32_MAX;
  }

  [[nodiscard]] WEFT_DEVICE MoePlace place_of(std::int32_t id, std::uint32_t token) {
    using Kind = plan::MoeFault::Kind;
    if (id == -1) return {};
    const bool is_known =
        static_cast<std::uint32_t>(id) < (are_slots_ ? tables_.slot_count * tables_.ranks : tables_.expert_count);
    const MoeReplicas replicas = is_known ? fetch((are_slots_ ? tables_.slots : tables_.experts) + id) : MoeReplicas{};
    if (replicas.count == 1) [[likely]]
      return replicas.first;
    if (replicas.count > 1) return fetch(tables_.replicas + replicas.at + (token + tables_.rank) % replicas.count);
    mail_.report(are_slots_ ? Kind::bad_handle
                 : is_known ? Kind::unplaced_expert
                            : Kind::bad_id,
                 tables_.rank, token, id);
    is_sound_ = false;
    return {};
  }

 private:
  const MoeMail& mail_;
  const MoeTables& tables_;
  std::uint64_t ids_;
  std::uint32_t id_bytes_;
  std::uint32_t id_stride_;
  bool are_slots_;
  std::uint32_t count_;
  bool is_sound_ = true;
};

WEFT_DEVICE inline std::uint32_t slot_id_of(MoePlace place) {
  return place.slot == MoePlace::nowhere ? UINT32_MAX : place.slot;
}

}  // namespace weft::gpu
