#include "rails/cluster.h"

#include <numeric>
#include <sstream>

namespace weft::test {
namespace {

std::optional<int> find_gpu(const void* address) {
  constexpr int device_memory = 2;  // hipMemoryTypeDevice
  hip::PointerAttributes attributes{};
  if (!hipsim().tolerate(hipsim().pointer_get_attributes(&attributes, address)) || attributes.type != device_memory) {
    return std::nullopt;
  }
  hip::IpcHandle handle{};
  const bool is_own = hipsim().tolerate(hipsim().ipc_get_mem_handle(&handle, const_cast<void*>(address)));
  return is_own ? attributes.device : gpu_of_another_process;
}

}  // namespace

// This throws, and so ends the program, if Weft has left a device open.
Cluster::~Cluster() { install({}); }

void Cluster::install(const std::vector<Port>& ports) { mock_verbs::install(ports, find_gpu); }

std::vector<Port> Cluster::on_each(std::string_view hosts, const std::vector<Port>& ports) {
  std::vector<Port> all;
  for (const char host : hosts) {
    for (const Port& port : ports) all.emplace_back(port).host = host;
  }
  return all;
}

Job Cluster::job(const std::string& hosts, Variables settings, Memory memory) {
  settings.emplace("NCCL_IB_DISABLE", "0");
  return {.ranks = static_cast<int>(hosts.size()), .memory = memory, .settings = std::move(settings), .hosts = hosts};
}

void Cluster::exercise(Communicator& rank) {
  for (const auto collective : {plan::Collective::all_reduce, plan::Collective::all_to_all}) {
    Exercise{.request = {collective}, .count = payload_bytes / 4}.run_and_check(rank);
  }
}

std::vector<std::string> Cluster::warnings_of(const Job& job, const std::function<void(Communicator&)>& body) {
  ::testing::internal::CaptureStderr();
  job.run(body);
  std::istringstream log{::testing::internal::GetCapturedStderr()};
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);) lines.push_back(line);
  return lines;
}

std::uint64_t Cluster::bytes_sent_by(char host, const std::string& device) {
  const std::vector<std::uint64_t> bytes = counts_of(host, device).bytes_by_sender;
  return std::accumulate(bytes.begin(), bytes.end(), std::uint64_t{0});
}

}  // namespace weft::test
