#pragma once

#include "host/moe_rows.h"
#include "moe/cpu/station.h"

namespace weft::moe::cpu {

/// A rank adds up its rows of each token, straight into the box of the token's rank. Gateways add up their guests'
/// boxes and send the results back. Then every rank adds up its own box, its own rows and the other hosts' answers.
class Combine {
 public:
  explicit Combine(Station& station);

  [[nodiscard]] std::size_t memory_bytes() const { return scratch_.size() + guest_slots_.size() * sizeof(Slot); }

  void send(const CombineCall& call);
  /// Only in a job of several hosts, and after all of this host's ranks have posted.
  void cross();
  void receive(const CombineCall& call);

 private:
  using Terms = PerChoice<host::WeightedRow>;

  [[nodiscard]] Terms terms_of(const CombineCall& call, std::span<const std::int32_t> rows) const;
  void answer(const CombineCall& call, const Handle& handle, std::size_t arrival, bool streaming);
  [[nodiscard]] Slot* slots_of_guest(std::size_t guest) {
    return guest_slots_.data() + guest * shape_.max_tokens * shape_.top_k;
  }
  void answer_guest(std::size_t guest);
  /// The sums of this host's ranks for the next of this rank's tokens.
  Terms host_terms(const CombineCall& call, const Handle& handle, std::size_t token);
  /// The sums of all hosts for it. Those that have crossed bring their values.
  Terms job_terms(const CombineCall& call, const Handle& handle, std::size_t token);
  [[nodiscard]] std::span<std::byte> scratch_row(std::size_t number) {
    return std::span{scratch_}.subspan(number * shape_.row_bytes(), shape_.row_bytes());
  }

  Station& station_;
  const Routes& routes_;
  const Shape& shape_;
  std::vector<std::byte> scratch_;  ///< a token's sums of this rank and of this host

  // Of the current call.
  bool returns_values_ = false;
  std::vector<Slot> guest_slots_;   ///< as in the handle
  std::size_t next_arrival_ = 0;    ///< among this rank's own tokens
  std::vector<std::size_t> taken_;  ///< of each host's answers
};

}  // namespace weft::moe::cpu
