#include "transport/plugin/rail.h"
#include "transport/verbs/rail.h"

namespace weft::transport {
namespace {

using Rails = std::vector<std::unique_ptr<Rail>>;

// NCCL_NET names a plug-in's network, or one of RCCL's own two. WEFT_TRANSPORT=verbs overrides it.

Rails open_plugin_rails(const NetworkOptions& options) {
  const bool is_ruled_out = options.rdma == NetworkOptions::Rdma::required ||
                            is_same_name(options.plugin.network, "IB") ||
                            is_same_name(options.plugin.network, "Socket");
  return is_ruled_out ? Rails{} : plugin_transport().open_rails(options);
}

Rails open_verbs_rails(const NetworkOptions& options) {
  const bool is_ruled_out = !options.may_use_verbs || (options.rdma != NetworkOptions::Rdma::required &&
                                                       is_same_name(options.plugin.network, "Socket"));
  return is_ruled_out ? Rails{} : verbs_transport().open_rails(options);
}

}  // namespace

std::span<const Transport> transports() {
  static const std::array all{Transport{open_plugin_rails, plugin_transport().why_unavailable},
                              Transport{open_verbs_rails, verbs_transport().why_unavailable, true}};
  return all;
}

std::string why_no_transport() {
  std::vector<std::string_view> reasons;
  for (const Transport& transport : transports()) {
    if (reasons.emplace_back(transport.why_unavailable()).empty()) return {};
  }
  return joined(reasons, " and ");
}

}  // namespace weft::transport
