#include "weft/communicator.h"

#include "comm/rank.h"

namespace weft {
namespace {

using plan::Collective;

comm::Settings read_settings() {
  comm::Settings settings = comm::Settings::from_environment();
  set_log_level(settings.log_level);
  return settings;
}

comm::Rank& alive(comm::Rank* rank) {
  if (rank == nullptr) fail(ErrorCode::invalid_usage, "the communicator has been moved from.");
  return *rank;
}

}  // namespace

class __attribute__((visibility("hidden"))) Communicator::Impl : public comm::Rank {
 public:
  using Rank::Rank;
};

UniqueId UniqueId::create() { return comm::create_unique_id(read_settings()); }

Communicator::Communicator(const UniqueId& id, int rank, int size, const CommunicatorOptions& options)
    : impl_{std::make_unique<Impl>(id, rank, size, options.device, read_settings())} {}

Communicator::Communicator(Communicator&& other) noexcept = default;
Communicator& Communicator::operator=(Communicator&& other) noexcept = default;
Communicator::~Communicator() = default;

int Communicator::rank() const { return alive(impl_.get()).rank(); }
int Communicator::size() const { return alive(impl_.get()).size(); }

int Communicator::device() const {
  const auto& device = alive(impl_.get()).device();
  return device ? device->number : CommunicatorOptions::no_device;
}

bool Communicator::has_fnuz_float8() const {
  const auto& device = alive(impl_.get()).device();
  return device && device->fnuz;
}

void Communicator::all_reduce(const void* input, void* output, std::size_t count, DataType type, ReduceOp op,
                              const CallOptions& options) {
  alive(impl_.get()).run({{Collective::all_reduce}, input, output, count, type, op, options.stream});
}

void Communicator::all_to_all(const void* input, void* output, std::size_t count, DataType type,
                              const CallOptions& options) {
  alive(impl_.get()).run({{Collective::all_to_all}, input, output, count, type, {}, options.stream});
}

void Communicator::all_gather(const void* input, void* output, std::size_t count, DataType type,
                              const CallOptions& options) {
  alive(impl_.get()).run({{Collective::all_gather}, input, output, count, type, {}, options.stream});
}

void Communicator::reduce_scatter(const void* input, void* output, std::size_t count, DataType type, ReduceOp op,
                                  const CallOptions& options) {
  alive(impl_.get()).run({{Collective::reduce_scatter}, input, output, count, type, op, options.stream});
}

void Communicator::broadcast(const void* input, void* output, std::size_t count, DataType type, int root,
                             const CallOptions& options) {
  alive(impl_.get()).run({{Collective::broadcast, root}, input, output, count, type, {}, options.stream});
}

void Communicator::reduce(const void* input, void* output, std::size_t count, DataType type, ReduceOp op, int root,
                          const CallOptions& options) {
  alive(impl_.get()).run({{Collective::reduce, root}, input, output, count, type, op, options.stream});
}

void Communicator::register_buffer(const void* data, std::size_t bytes) {
  alive(impl_.get()).register_buffer(data, bytes);
}
void Communicator::deregister_buffer(const void* data, std::size_t bytes) {
  alive(impl_.get()).deregister_buffer(data, bytes);
}

void Communicator::check() const { alive(impl_.get()).check(); }
void Communicator::abort() { alive(impl_.get()).abort(); }

}  // namespace weft
