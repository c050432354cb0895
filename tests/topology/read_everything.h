#pragma once

#include <cstdlib>

#include "topology/formats/json.h"
#include "topology/formats/rccl_xml.h"
#include "topology/load.h"
#include "topology/views/pictures.h"
#include "topology/views/text_report.h"
#include "weft/error.h"

namespace weft::test {

/// What both the seeded test and the fuzzer ask of any bytes: either they are refused as bad input, or every view of
/// them works and their JSON reads back the same. Returns false if neither holds.
inline bool is_refused_or_sound(std::string_view bytes) {
  using namespace topology;
  Topology graph;
  try {
    graph = parse("input", bytes);
  } catch (const Error& error) {
    return error.code() == ErrorCode::invalid_argument && std::string_view{error.what()}.starts_with("input:");
  }
  const std::string views = summary(graph) + describe_devices(graph) + describe_matrices(graph, false) +
                            describe_cuts(graph) + describe_health(check_health(graph, {})) + to_dot(graph) +
                            to_svg(graph) + to_rccl_xml(graph);
  return !views.empty() && parse("again", to_json(graph)) == graph;
}

}  // namespace weft::test
