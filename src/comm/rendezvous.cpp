#include "comm/rendezvous.h"

#include <cstring>
#include <map>

#include "comm/wire.h"
#include "os/thread.h"

namespace weft::comm {
namespace {

using transport::Clock;
using transport::Deadline;

/// How long a rank that has been let in may take over one small message, and how long latecomers are told of a failure.
constexpr std::chrono::seconds patience{10};

class Server {
 public:
  Server(transport::Listener listener, transport::Secret secret, Deadline deadline)
      : listener_{std::move(listener)}, secret_{secret}, deadline_{deadline} {}

  void run() {
    try {
      while (size_ == 0 || std::ssize(addresses_) < size_) admit();
      Strings table;
      for (const auto& [rank, address] : addresses_) table.push_back(transport::to_bytes(address));
      // Closed first, since with NCCL_COMM_ID the next communicator needs the same port.
      listener_.reset();
      call_back(addresses_.at(0), pack_value(pack(table)));
    } catch (const Error& error) {
      tell_everyone(error);
    }
  }

 private:
  void admit() {
    const auto arrival = listener_.value().accept(deadline_);
    if (!arrival) {
      fail(ErrorCode::remote, "start-up timed out: {} never arrived. WEFT_TIMEOUT sets the limit.", missing());
    }
    const int rank = arrival->hello.rank;
    const auto check_in =
        transport::from_bytes<CheckIn>(arrival->socket.read(sizeof(CheckIn), Clock::now() + patience));
    if (size_ == 0) size_ = check_in.size;
    const bool fits = check_in.size == size_ && rank >= 0 && rank < size_ && size_ <= plan::max_ranks;
    if (fits && addresses_.emplace(rank, check_in.address).second) return;
    offender_ = check_in.address;
    if (fits) fail(ErrorCode::invalid_usage, "two ranks have joined as rank {}.", rank);
    fail(ErrorCode::invalid_usage, "rank {} says that there are {} ranks, but another says {}.", rank, check_in.size,
         size_);
  }

  [[nodiscard]] std::string missing() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < size_ && ranks.size() < 16; ++rank) {
      if (!addresses_.contains(rank)) ranks.push_back(rank);
    }
    return text("rank {}{}", joined(ranks), std::ssize(ranks) + std::ssize(addresses_) < size_ ? " and more" : "");
  }

  void call_back(const transport::SocketAddress& address, const std::string& outcome) const {
    const Deadline deadline = Clock::now() + patience;
    transport::call(address, "a rank", {.secret = secret_, .rank = -1}, deadline).send(outcome, deadline);
  }

  void tell(const transport::SocketAddress& address, const Error& error) const {
    try {
      call_back(address, pack_error(error));
    } catch (const Error& unreachable) {
      log(LogLevel::info, unreachable.what());
    }
  }

  void tell_everyone(const Error& error) {
    if (offender_) tell(*offender_, error);
    for (const auto& [rank, address] : addresses_) tell(address, error);
    const Deadline deadline = std::min(deadline_, Clock::now() + patience);
    while (const auto arrival = listener_ ? listener_->accept(deadline) : std::nullopt) {
      tell(transport::from_bytes<CheckIn>(arrival->socket.read(sizeof(CheckIn), deadline)).address, error);
    }
  }

  std::optional<transport::Listener> listener_;
  transport::Secret secret_;
  Deadline deadline_;
  int size_ = 0;
  std::map<int, transport::SocketAddress> addresses_;
  std::optional<transport::SocketAddress> offender_;
};

/// The thread is detached, since an id belongs to no object. It ends when all ranks have met, or at the deadline.
transport::SocketAddress start_server(const transport::SocketAddress& address, const transport::Secret& secret,
                                      const Settings& settings) {
  transport::Listener listener{address, secret};
  const transport::SocketAddress bound = listener.address();
  os::start_thread("weft-rendezvous", [server = Server{std::move(listener), secret,
                                                       settings.start_up_deadline()}]() mutable {
    try {
      server.run();
    } catch (const std::exception& error) {
      log(LogLevel::warning, error.what());
    }
  }).detach();
  return bound;
}

}  // namespace

transport::SocketAddress own_address(const Settings& settings) {
  return transport::choose_interface(transport::list_interfaces(), settings.interfaces, settings.address_family,
                                     !settings.rdma_disabled && settings.transport != Settings::Transport::tcp)
      .address;
}

UniqueId create_unique_id(const Settings& settings) {
  Invitation invitation;
  if (settings.rendezvous_address.empty()) {
    invitation.secret = transport::random_secret();
    invitation.server = start_server(own_address(settings), invitation.secret, settings);
  }
  UniqueId id{};
  static_assert(sizeof invitation <= sizeof id);
  std::memcpy(id.bytes.data(), &invitation, sizeof invitation);
  return id;
}

Invitation Invitation::accept(const UniqueId& id, int rank, const Settings& settings) {
  if (settings.rendezvous_address.empty()) {
    const auto invitation = transport::from_bytes<Invitation>({id.bytes.data(), sizeof(Invitation)});
    if (invitation.magic != transport::Hello::weft_magic || invitation.server.length == 0) {
      fail(ErrorCode::invalid_argument,
           "the unique id was not made by Weft. Create it on one rank and copy all 128 bytes to the others.");
    }
    transport::Verdict{.version = invitation.version, .knows_secret = 1}.check("the rank that made the unique id");
    return invitation;
  }
  Invitation invitation{.secret = {digest(settings.secret), digest(settings.secret, digest("weft"))}};
  try {
    invitation.server = transport::SocketAddress::resolve(settings.rendezvous_address);
  } catch (const Error& error) {
    fail(error.code(), "NCCL_COMM_ID is not valid: {}", error.what());
  }
  if (rank != 0) return invitation;
  if (settings.secret.empty()) {
    log(LogLevel::warning,
        "NCCL_COMM_ID is set without WEFT_SECRET, so anyone who can reach this host can join the job.");
  }
  start_server(invitation.server, invitation.secret, settings);
  return invitation;
}

}  // namespace weft::comm
