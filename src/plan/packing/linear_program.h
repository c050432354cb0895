#pragma once

#include <utility>
#include <vector>

namespace weft::plan {

/// Maximises gain·x subject to Ax <= limits and x >= 0, where no limit is negative. Columns can be added between
/// solves, which continue from the last basis.
///
/// This is a small revised simplex rather than a library's, because every rank must reach the very same solution
/// whatever its CPU and its libraries' versions. It uses only IEEE arithmetic, in a fixed order.
class LinearProgram {
 public:
  using Entries = std::vector<std::pair<int, double>>;

  explicit LinearProgram(std::vector<double> limits);

  /// Returns the column's number.
  int add_column(double gain, Entries entries);
  void solve();

  [[nodiscard]] double value(int column) const;
  /// The dual price of each row.
  [[nodiscard]] const std::vector<double>& prices() const { return prices_; }
  /// How much a unit of such a column would improve the objective.
  [[nodiscard]] double net_gain(double gain, const Entries& entries) const;

 private:
  struct Column {
    double gain;
    Entries entries;
  };

  bool pivot(int entering, double improvement);

  std::size_t rows_;
  std::vector<Column> columns_;  ///< the rows' slacks come first
  std::vector<int> basis_;
  std::vector<double> values_;
  std::vector<double> inverse_;  ///< of the basis, row by row
  std::vector<double> prices_;
};

}  // namespace weft::plan
