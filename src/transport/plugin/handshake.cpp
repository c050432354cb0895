#include "transport/plugin/handshake.h"

namespace weft::transport::plugin {

Listening listen(const Context& context, const Device& device, abi::Handle& handle) {
  const Api& api = context.plugin().api;
  return {api.listen(context.handle(), device, handle), {&api}};
}

Handshake::Handshake(const Context& context, const Device& device)
    : context_{context},
      api_{context.plugin().api},
      device_{device},
      listeners_{listen(context, device, own_.packets), listen(context, device, own_.payloads)} {}

void Handshake::connect(std::unique_ptr<Comm>& comm, abi::Handle& handle) const {
  if (void* made = comm ? nullptr : api_.connect(context_.handle(), device_, handle)) {
    comm = std::make_unique<Comm>(api_, device_, made, Direction::send);
  }
}

void Handshake::accept(std::unique_ptr<Comm>& comm, const Listening& listener) const {
  if (void* made = comm ? nullptr : api_.accept(listener.get())) {
    comm = std::make_unique<Comm>(api_, device_, made, Direction::receive);
  }
}

std::optional<Handshake::Comms> Handshake::advance(const Handles& peer) {
  if (!peer_) peer_ = peer;
  connect(comms_.out.packets, peer_->packets);
  connect(comms_.out.payloads, peer_->payloads);
  accept(comms_.in.packets, listeners_.packets);
  accept(comms_.in.payloads, listeners_.payloads);
  if (!comms_.out.packets || !comms_.out.payloads || !comms_.in.packets || !comms_.in.payloads) return std::nullopt;
  return std::move(comms_);
}

}  // namespace weft::transport::plugin
