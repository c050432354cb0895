#pragma once

#include <cstdlib>

#include "topology/discovery/host.h"
#include "topology/load.h"

namespace weft::tools {

inline constexpr const char* topo_help = "A preset, a file, a folder with KFD's nodes/, or - for standard input";

/// What --topo names or, without it, what the library would use: WEFT_TOPO, NCCL_TOPO_FILE, or this machine.
struct Source {
  explicit Source(std::string argument) {
    for (const char* variable : {"WEFT_TOPO", "NCCL_TOPO_FILE"}) {
      const char* value = std::getenv(variable);
      if (argument.empty() && value != nullptr) argument = value;
    }
    is_this_machine = argument.empty();
    topology = is_this_machine ? topology::discover(topology::visible_kfd_nodes()) : topology::load(argument);
  }

  topology::Topology topology;
  bool is_this_machine;
};

}  // namespace weft::tools
