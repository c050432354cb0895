#pragma once

// The loops of expert dispatch and combine, one token at a time. numeric/moe.h defines their results.
//
// Addresses need no alignment, and nothing that is written may overlap what is read. With `streaming`, a result is
// written past the caches, and other threads may see it only after `finish_streaming`.

#include <cstddef>
#include <span>

#include "weft/rms_norm.h"
#include "weft/types.h"

namespace weft::host {

struct WeightedRow {
  const std::byte* data;
  float weight;
};

/// The token's type is bfloat16 or float16, and it has whole blocks.
void quantize_row(std::span<const std::byte> row, DataType type, Quantization format, std::byte* codes,
                  std::byte* scales);

void spread_row(std::span<const std::byte> row, std::span<std::byte* const> copies, bool streaming);

/// Adds the products in fp32, from +0 and in order, and rounds once. Meanwhile it fetches the `next` rows.
void sum_rows(std::span<const WeightedRow> rows, DataType type, std::span<std::byte> sum, bool streaming,
              std::span<const WeightedRow> next = {});

void finish_streaming();

}  // namespace weft::host
