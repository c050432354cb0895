#include "weft/moe.h"

#include "comm/moe_rank.h"

namespace weft {

class __attribute__((visibility("hidden"))) Moe::Impl : public comm::MoeRank {
 public:
  using MoeRank::MoeRank;

  static Impl& of(const std::unique_ptr<Impl>& impl) {
    if (!impl) fail(ErrorCode::invalid_usage, "the Moe has been moved from.");
    return *impl;
  }
};

Moe::Moe(Communicator& communicator, const MoeOptions& options)
    : impl_{std::make_unique<Impl>(CommunicatorAccess::dispatcher_of(communicator), options)} {}
Moe::Moe(Moe&& other) noexcept = default;
Moe& Moe::operator=(Moe&& other) noexcept = default;
Moe::~Moe() = default;

int Moe::slots() const { return static_cast<int>(Impl::of(impl_).exchange().shape().slots); }
bool Moe::is_on_gpu() const { return Impl::of(impl_).exchange().shape().on_gpu; }
std::size_t Moe::handle_bytes() const { return Impl::of(impl_).exchange().handle_bytes(); }
std::size_t Moe::memory_bytes() const { return Impl::of(impl_).exchange().memory_bytes(); }
std::size_t Moe::max_rows(MoeLayout layout, std::size_t alignment) const {
  return Impl::of(impl_).exchange().shape().max_rows(layout, alignment);
}

void Moe::place(std::span<const int> experts_by_slot) { Impl::of(impl_).place(experts_by_slot); }

void Moe::dispatch(const MoeDispatch& call, void* stream) { Impl::of(impl_).start(call, moe::Halves::both, stream); }
void Moe::dispatch_send(const MoeDispatch& call, void* stream) {
  Impl::of(impl_).start(call, moe::Halves::send, stream);
}
void Moe::dispatch_receive(void* stream) { Impl::of(impl_).finish_dispatch(stream); }

void Moe::combine(const MoeCombine& call, void* stream) { Impl::of(impl_).start(call, moe::Halves::both, stream); }
void Moe::combine_send(const MoeCombine& call, void* stream) { Impl::of(impl_).start(call, moe::Halves::send, stream); }
void Moe::combine_receive(void* stream) { Impl::of(impl_).finish_combine(stream); }

}  // namespace weft
