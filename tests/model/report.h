#pragma once

#include <string>

#include "model/measurement.h"
#include "model/moe_job.h"

namespace weft::model {

/// One object, on one line.
std::string to_json(const Scenario& scenario, const Measurement& measurement);
std::string to_text(const Scenario& scenario, const Measurement& measurement);
std::string to_json(const MoeCall& call, const MoeRun& run);
std::string to_text(const MoeCall& call, const MoeRun& run);

/// How busy each link was over time, and where the waves' time went, beside the machine code.
std::string describe_profile(const Timing& run);

}  // namespace weft::model
