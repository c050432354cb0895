#pragma once

#include <string>

#include "perf/moe/workload.h"

namespace weft::perf {

/// Indexed by the sending rank, and then by the receiver.
using TokenCounts = std::vector<std::vector<std::size_t>>;

/// What a workload's dispatch and combine must give on one rank, bit for bit. It follows weft/moe.h and numeric/moe.h
/// with plain loops, and holds no more than one token at a time. All pointers are to host memory.
class MoeReference {
 public:
  /// As in `MoeDispatch`. Without a `row_capacity`, there is the least that the routing needs.
  struct Arrangement {
    MoeLayout layout = MoeLayout::packed;
    std::size_t alignment = 1;
    std::optional<std::size_t> row_capacity{};
  };

  /// A row that the rank receives. Under `by_token`, `choice` is the token's first on this rank.
  struct Row {
    std::size_t index;
    int rank;
    std::size_t token;
    int choice;
  };

  /// The outputs of a dispatch. Those that are null are not checked.
  struct Delivery {
    const void* rows = nullptr;
    const void* row_scales = nullptr;
    const float* row_weights = nullptr;
    const std::int32_t* row_slots = nullptr;
    const std::int32_t* counts = nullptr;
    const std::int32_t* offsets = nullptr;
  };

  struct Mistakes {
    std::size_t count = 0;  ///< of wrong elements
    std::string first;      ///< in words
  };

  /// Throws `std::invalid_argument` if a chosen expert has no slot, or the rows do not fit.
  MoeReference(MoeWorkload workload, int rank, const Arrangement& arrangement);

  [[nodiscard]] const MoeWorkload& workload() const { return workload_; }
  [[nodiscard]] std::size_t row_capacity() const { return row_capacity_; }
  [[nodiscard]] const std::vector<std::int32_t>& counts() const { return counts_; }
  /// In the order of the sending rank, the token and the choice.
  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }

  [[nodiscard]] Mistakes check_dispatch(const Delivery& found) const;

  /// Writes the inputs of a combine into the rows of the groups. An expert's output is the token before it was
  /// quantised, times a factor of that expert's. Any of the buffers may be null.
  void write_expert_outputs(void* rows, float* row_weights, float* row_values) const;
  /// Checks a combine of those. It had null for its row weights unless the workload `has_weights`. `values` may be
  /// null.
  [[nodiscard]] Mistakes check_combine(const void* output, const float* values) const;

  /// The tokens that each rank must send to each rank, itself included.
  [[nodiscard]] TokenCounts tokens_to_ranks() const;
  /// The same for each host.
  [[nodiscard]] TokenCounts tokens_to_hosts() const;

 private:
  void route();
  void arrange(const Arrangement& arrangement);
  /// The slot of a choice, as rank * slots + slot, or -1.
  [[nodiscard]] int slot_of(int rank, std::size_t token, int choice) const;
  /// The rank to which a choice goes, or -1.
  [[nodiscard]] int rank_of(int rank, std::size_t token, int choice) const;
  [[nodiscard]] bool makes_row(int rank, std::size_t token, int choice) const;
  [[nodiscard]] std::vector<float> expected_sum(std::size_t token) const;
  [[nodiscard]] TokenCounts tokens_to(const std::vector<int>& receiver_of_rank) const;

  MoeWorkload workload_;
  int rank_;
  int slots_;
  bool is_by_token_;
  std::vector<std::vector<std::int32_t>> chosen_slots_;  ///< [rank][token * top_k + choice]
  std::size_t row_capacity_ = 0;
  std::vector<std::int32_t> counts_;
  std::vector<std::int32_t> offsets_;
  std::vector<Row> rows_;
};

}  // namespace weft::perf
