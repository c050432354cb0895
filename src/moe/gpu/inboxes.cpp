#include "moe/gpu/inboxes.h"

#include "gpu/handle_exchange.h"

namespace weft::moe {
namespace {

Hosts hosts_that_can_share(const SetUp& set_up, gpu::GpuBackend& backend) {
  return set_up.hosts.without_sharing(set_up.all_gather([&] { return backend.fifos().are_staged() ? "staged" : ""; }));
}

void check_limits(const Shape& shape, const Hosts& hosts) {
  const std::size_t slots = hosts.neighbours_of(shape.rank).size() * shape.slots;
  if (std::max<std::size_t>(slots, shape.ranks) <= gpu::moe_max_keys) return;
  fail(ErrorCode::invalid_argument,
       "a Moe on the GPU can have at most {0} ranks, and {0} slots on a host. This one has {1} and {2}.",
       gpu::moe_max_keys, shape.ranks, slots);
}

}  // namespace

Inboxes Inboxes::share(const SetUp& set_up, gpu::GpuBackend& backend) {
  const int rank = set_up.shape.rank;
  const hip::Runtime& runtime = *backend.device().runtime;
  const Hosts hosts = hosts_that_can_share(set_up, backend);
  const std::vector<int>& neighbours = hosts.neighbours_of(rank);
  const int own = hosts.local_rank_of(rank);

  std::optional<InboxLayout> layout;
  std::vector<std::shared_ptr<std::byte>> allocated;
  const auto allocate = [&] {
    check_limits(set_up.shape, hosts);
    if (!layout)
      layout.emplace(set_up.shape, hosts, backend.fabric(), backend.transfer_routes(InboxLayout::most_routes));
    bool is_uncached = false;
    std::byte* inbox =
        allocated.emplace_back(gpu::allocate_coherent(runtime, layout->bytes_of(own), &is_uncached)).get();
    const hip::Stream stream = hip::copy_stream(runtime);
    runtime.check(runtime.memset_words_async(inbox, 0, layout->box_bytes_of(own) / 4, stream), "clear a Moe's flags");
    runtime.check(runtime.stream_synchronize(stream), "clear a Moe's flags");
    return gpu::FifoHandle{memory::export_gpu_memory(backend.device(), allocated.back()), is_uncached};
  };
  const std::vector handles = gpu::exchange_handles(allocate, rank, neighbours, set_up.all_gather);

  std::vector<std::shared_ptr<std::byte>> mapped;
  set_up.all_gather([&] {
    for (int other = 0; other < std::ssize(neighbours); ++other) {
      mapped.push_back(other == own ? allocated.back() : memory::import_gpu_memory(runtime, handles[other].memory));
    }
    return "";
  });
  return {hosts, std::move(layout).value(), std::move(mapped),
          std::ranges::all_of(handles, &gpu::FifoHandle::is_uncached)};
}

}  // namespace weft::moe
