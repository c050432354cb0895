#include "comm/bootstrap.h"

#include <algorithm>

namespace weft::comm {
namespace {

constexpr int fan_out = 8;
/// Ranks outwait the server a little, since it can say who is missing.
constexpr std::chrono::seconds grace{1};

/// A subtree is a run of ranks that starts with its root. Returns the roots of the subtrees below `rank`.
std::vector<int> children_of(int rank, int size) {
  for (int root = 0, end = size;;) {
    const int each = (end - root - 1 + fan_out - 1) / fan_out;
    if (root == rank) {
      std::vector<int> children;
      for (int child = root + 1; child < end; child += each) children.push_back(child);
      return children;
    }
    root += 1 + (rank - root - 1) / each * each;
    end = std::min(end, root + each);
  }
}

}  // namespace

Bootstrap::Bootstrap(const UniqueId& id, int rank, int size, const Settings& settings)
    : rank_{rank}, size_{size}, deadline_{settings.start_up_deadline() + grace} {
  const Invitation invitation = Invitation::accept(id, rank, settings);
  secret_ = invitation.secret;
  const transport::Hello hello{.secret = secret_, .rank = rank};
  transport::Listener listener{own_address(settings), secret_};
  transport::call(invitation.server, "the rank that made the unique id (an id serves once)", hello, deadline_,
                  !settings.rendezvous_address.empty())
      .write(transport::to_bytes(CheckIn{size, listener.address()}), deadline_);

  // The caller is the parent with the addresses, or the server with those or with an error.
  auto arrival = listener.accept(deadline_);
  if (!arrival) {
    fail(ErrorCode::remote,
         "start-up timed out on rank {}: not all of the {} ranks arrived. WEFT_TIMEOUT sets the limit.", rank, size);
  }
  parent_ = std::move(arrival->socket);
  const std::string outcome = parent_.receive(max_message_bytes, deadline_);
  const Strings addresses = unpack(value_or_throw(outcome));
  if (std::ssize(addresses) != size) {
    fail(ErrorCode::remote, "rank {} was sent {} addresses for {} ranks.", rank, addresses.size(), size);
  }
  for (const int child : children_of(rank, size)) {
    children_.push_back(transport::call(transport::from_bytes<transport::SocketAddress>(addresses[child]),
                                        text("rank {}", child), hello, deadline_));
    children_.back().send(outcome, deadline_);
  }
}

Strings Bootstrap::all_gather(const std::function<std::string()>& produce) {
  std::string own;
  try {
    own = pack_value(produce());
  } catch (const Error& error) {
    own = pack_error(error);
  }
  std::string packed = pack({own});
  try {
    for (const transport::Socket& child : children_) packed += child.receive(max_message_bytes, deadline_);
    if (rank_ != 0) {
      parent_.send(packed, deadline_);
      packed = parent_.receive(max_message_bytes, deadline_);
    }
    for (const transport::Socket& child : children_) child.send(packed, deadline_);
  } catch (const Error&) {
    value_or_throw(own);
    throw;
  }
  value_or_throw(own);

  Strings products = unpack(packed);
  if (std::ssize(products) != size_) {
    fail(ErrorCode::remote, "start-up gathered {} answers from {} ranks.", products.size(), size_);
  }
  for (int rank = 0; rank < size_; ++rank) {
    try {
      products[rank] = value_or_throw(products[rank]);
    } catch (const Error& error) {
      fail(error.code(), "rank {} could not start: {}", rank, error.what());
    }
  }
  return products;
}

void Bootstrap::together(const std::function<void()>& work) {
  all_gather([&] {
    work();
    return std::string{};
  });
}

}  // namespace weft::comm
