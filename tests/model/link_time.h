#pragma once

#include <vector>

#include "wave/timing/machine.h"

namespace weft::model {

/// [from][to]
using Matrix = std::vector<std::vector<double>>;

/// The busiest link's time when the ranks on `gpus` send each other these bytes. If every pair has a working link, the
/// bytes take it. Otherwise they are split over routes in the way that makes this time least.
double least_link_us(const wave::timing::Machine& machine, const std::vector<int>& gpus, const Matrix& bytes);

}  // namespace weft::model
