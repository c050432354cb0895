#include "plan/packing/linear_program.h"

#include <algorithm>

namespace weft::plan {
namespace {

constexpr double least_gain = 1e-9;
constexpr double least_pivot = 1e-7;
constexpr int max_pivots = 20'000;

}  // namespace

LinearProgram::LinearProgram(std::vector<double> limits)
    : rows_{limits.size()}, values_{std::move(limits)}, inverse_(rows_ * rows_), prices_(rows_) {
  for (std::size_t row = 0; row < rows_; ++row) {
    // Symmetric graphs make most pivots degenerate. Slightly unequal limits keep the method from cycling.
    values_[row] += 1e-8 * static_cast<double>(1 + row * 37 % 101);
    inverse_[row * rows_ + row] = 1;
    basis_.push_back(add_column(0, {{static_cast<int>(row), 1.0}}));
  }
}

int LinearProgram::add_column(double gain, Entries entries) {
  columns_.push_back({gain, std::move(entries)});
  return static_cast<int>(columns_.size()) - 1;
}

double LinearProgram::net_gain(double gain, const Entries& entries) const {
  for (const auto& [row, amount] : entries) gain -= prices_[row] * amount;
  return gain;
}

double LinearProgram::value(int column) const {
  const auto found = std::ranges::find(basis_, column);
  return found == basis_.end() ? 0 : values_[found - basis_.begin()];
}

void LinearProgram::solve() {
  // Pricing every column at every pivot would dominate, so each scan's promising columns serve several pivots.
  std::vector<int> promising;
  for (int pivots = 0; pivots < max_pivots; ++pivots) {
    const auto gain_of = [&](int column) { return net_gain(columns_[column].gain, columns_[column].entries); };
    int entering = -1;
    double best = least_gain;
    const auto is_spent = [&](int column) {
      const double gain = gain_of(column);
      if (gain > best) {
        best = gain;
        entering = column;
      }
      return gain <= least_gain;
    };
    std::erase_if(promising, is_spent);
    for (int column = 0, end = entering < 0 ? static_cast<int>(columns_.size()) : 0; column < end; ++column) {
      if (!is_spent(column)) promising.push_back(column);
    }
    if (entering < 0 || !pivot(entering, best)) return;
  }
}

bool LinearProgram::pivot(int entering, double improvement) {
  std::vector<double> direction(rows_);
  std::size_t leaving = rows_;
  for (std::size_t row = 0; row < rows_; ++row) {
    for (const auto& [index, amount] : columns_[entering].entries) {
      direction[row] += inverse_[row * rows_ + index] * amount;
    }
    if (direction[row] < least_pivot) continue;
    if (leaving == rows_ || values_[row] * direction[leaving] < values_[leaving] * direction[row]) leaving = row;
  }
  if (leaving == rows_) return false;

  double* pivot_row = &inverse_[leaving * rows_];
  for (std::size_t i = 0; i < rows_; ++i) pivot_row[i] /= direction[leaving];
  values_[leaving] /= direction[leaving];
  for (std::size_t row = 0; row < rows_; ++row) {
    prices_[row] += improvement * pivot_row[row];
    const double factor = direction[row];
    if (row == leaving || factor == 0) continue;
    for (std::size_t i = 0; i < rows_; ++i) inverse_[row * rows_ + i] -= factor * pivot_row[i];
    values_[row] = std::max(values_[row] - factor * values_[leaving], 0.0);
  }
  basis_[leaving] = entering;
  return true;
}

}  // namespace weft::plan
