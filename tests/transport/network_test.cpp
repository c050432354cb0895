#include "transport/net/network.h"

#include <sys/socket.h>

#include "support/errors.h"
#include "support/networks.h"
#include "transport/net/net_fifo.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using namespace transport;

/// Rank 1 is real. The test plays rank 0 on a bare socket.
class BrokenPeer : public ::testing::Test {
 protected:
  BrokenPeer() {
    network_->start({network_->handle(), network_->handle()});
    peer_ = std::make_unique<RemotePeer>(*network_, 0, slot_bytes);
    fifo_ = &peer_->fifo(Queue::collectives);
  }
  ~BrokenPeer() override {
    socket_ = {};
    network_.reset();
  }

  void send(const Frame& frame, const std::string& payload = {}) const {
    socket_.write(to_bytes(frame) + payload, deadline_);
  }

  std::string failure() {
    while (!health_.failed() && Clock::now() < deadline_) fifo_->sleep(std::chrono::milliseconds{1});
    return error_of(ErrorCode::remote, [&] { health_.throw_if_failed(); });
  }

  const char* await_message() {
    while (fifo_->try_receive(1).data == nullptr) {
      if (Clock::now() > deadline_) fail(ErrorCode::internal, "no message has come.");
    }
    return reinterpret_cast<const char*>(fifo_->try_receive(1).data);
  }

  static constexpr std::uint32_t slot_bytes = 32 << 10;
  Deadline deadline_ = Clock::now() + std::chrono::seconds{20};
  Health health_{1, {"rank 0", "rank 1"}};
  Secret secret_ = random_secret();
  std::unique_ptr<RemotePeer> peer_;
  Fifo* fifo_ = nullptr;
  std::unique_ptr<Network> network_ = std::make_unique<Network>(
      health_, choose_interface(list_interfaces(), "=lo", AF_INET).address, secret_, NetworkOptions{});
  Socket socket_;

  void SetUp() override { socket_ = call(network_->handle().address, "rank 1", {.secret = secret_}, deadline_); }
};

TEST_F(BrokenPeer, IsFineIfItOnlySendsByteByByteAndOutOfOrder) {
  const std::string bytes = to_bytes(Frame{.fragment = 1, .fragments = 2, .offset = 2, .bytes = 2, .signature = 7}) +
                            "ft" + to_bytes(Frame{.fragments = 2, .bytes = 2, .signature = 7}) + "we";
  for (const char byte : bytes) {
    EXPECT_EQ(fifo_->try_receive(4).data, nullptr);
    socket_.write({&byte, 1}, deadline_);
  }
  while (fifo_->try_receive(4).data == nullptr) ASSERT_LT(Clock::now(), deadline_);
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(fifo_->try_receive(4).data), 4), "weft");
  EXPECT_EQ(fifo_->try_receive(4).signature, 7);
}

TEST_F(BrokenPeer, LandsAPieceInPlaceHoweverItsFragmentsAreCut) {
  constexpr std::uint32_t bytes = least_in_place_bytes;
  std::string message(bytes + 20, '-');
  for (std::size_t i = 0; i < message.size(); ++i) message[i] = static_cast<char>('a' + i % 23);
  std::uint32_t sequence = 0;
  for (const std::vector<std::uint32_t>& cuts :
       {std::vector{0U, bytes + 20}, {0U, 10U, bytes + 10, bytes + 20}, {0U, 15U, 900U, bytes + 20}}) {
    std::string place(bytes + 2, '#');
    ASSERT_TRUE(fifo_->receive_in_place(0, {reinterpret_cast<std::byte*>(&place[1]), 10, bytes, 7}));
    const auto fragments = static_cast<std::uint8_t>(cuts.size() - 1);
    for (std::uint8_t i = 0; i < fragments; ++i) {
      const std::string part = message.substr(cuts[i], cuts[i + 1] - cuts[i]);
      send({.fragment = i,
            .fragments = fragments,
            .sequence = sequence,
            .offset = cuts[i],
            .bytes = static_cast<std::uint32_t>(part.size()),
            .signature = 7},
           part);
    }
    const char* slot = await_message();
    EXPECT_EQ(place, "#" + message.substr(10, bytes) + "#");
    EXPECT_EQ(std::string(slot, 10) + std::string(slot + 10 + bytes, 10),
              message.substr(0, 10) + message.substr(10 + bytes));
    EXPECT_FALSE(fifo_->receive_in_place(0, {reinterpret_cast<std::byte*>(place.data()), 0, bytes, 7})) << "too late";
    fifo_->release();
    ++sequence;
  }
}

TEST_F(BrokenPeer, CannotLandAMessageOfAnotherCall) {
  std::string place(least_in_place_bytes, '#');
  ASSERT_TRUE(fifo_->receive_in_place(0, {reinterpret_cast<std::byte*>(place.data()), 0, least_in_place_bytes, 7}));
  send({.fragments = 1, .bytes = 2, .signature = 8}, "no");
  EXPECT_EQ(std::string(await_message(), 2), "no");
  EXPECT_EQ(place, std::string(place.size(), '#'));
}

TEST_F(BrokenPeer, CannotWritePastItsSlot) {
  send({.fragments = 1, .offset = slot_bytes - 96, .bytes = 97});
  EXPECT_THAT(failure(), HasSubstr("outside its window"));
}

TEST_F(BrokenPeer, CannotRunAheadOfItsFifo) {
  send({.fragments = 1, .sequence = fifo_slots, .bytes = 1}, "x");
  EXPECT_THAT(failure(), HasSubstr("outside its window"));
}

TEST_F(BrokenPeer, CannotDeliverAFragmentTwice) {
  for (int copy = 0; copy < 2; ++copy) send({.fragments = 2, .bytes = 1}, "x");
  EXPECT_THAT(failure(), HasSubstr("twice"));
}

TEST_F(BrokenPeer, CannotAskForMemory) {
  send({.kind = Frame::Kind::failure, .bytes = UINT32_MAX});
  EXPECT_THAT(failure(), HasSubstr("past the limit"));
}

TEST_F(BrokenPeer, CannotGrantPlacesInAFifoThatHasFixedOnes) {
  send({.kind = Frame::Kind::grant_outside, .offset = 8, .address = 4096});
  EXPECT_THAT(failure(), HasSubstr("broken frame"));
}

TEST_F(BrokenPeer, CannotSendEarlyIntoSuchAFifo) {
  send({.kind = Frame::Kind::early, .bytes = 1}, "x");
  EXPECT_THAT(failure(), HasSubstr("broken frame"));
}

TEST_F(BrokenPeer, CannotNameARailThatIsNotThere) {
  send({.kind = Frame::Kind::fence, .rail = 200});
  EXPECT_THAT(failure(), HasSubstr("broken frame"));
}

// In these two, the receiver writes before it reads, which draws a reset if the sender has closed its socket.
TEST(ClosingNetwork, WaitsForALateReceiverWhoseKernelHasNoRoom) {
  Networks ranks{2, {.linger_for = 20ms}};
  ranks.open(0, 1);
  ranks.send(0, 1, Networks::slot_bytes);
  const std::jthread closing{[&] { ranks.destroy(0); }};
  std::this_thread::sleep_for(300ms);
  ranks.open(1, 0);
  ranks.send(1, 0, 1);
  EXPECT_TRUE(ranks.receives(1, 0, 0, Networks::slot_bytes));
}

TEST(ClosingNetwork, LeavesAMessageInTheKernelOfALateReceiver) {
  Networks ranks{2, {.linger_for = 20ms}};
  ranks.open(0, 1);
  ranks.send(0, 1, 20'000);
  ranks.destroy(0);
  ranks.open(1, 0);
  ranks.send(1, 0, 1);
  EXPECT_TRUE(ranks.receives(1, 0, 0, 20'000));
}

TEST(ClosingNetwork, DoesNotWaitInARingOfSendsThatNobodyReceives) {
  Networks ranks{3, {.linger_for = 30s}};
  for (int rank = 0; rank < 3; ++rank) {
    ranks.open(rank, (rank + 1) % 3);
    ranks.send(rank, (rank + 1) % 3, Networks::slot_bytes);
  }
  const Clock::time_point start = Clock::now();
  std::vector<std::jthread> closing(3);
  for (int rank = 0; rank < 3; ++rank) closing[rank] = std::jthread{[&, rank] { ranks.destroy(rank); }};
  closing.clear();
  EXPECT_LT((Clock::now() - start) / 1s, 20);
}

TEST(TcpStreams, SendAPayloadAsItWasWhenTheyCopiedIt) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Socket reader{os::Descriptor{ends[0]}, "the writer"};
  TcpStream stream{std::chrono::seconds{20}};
  stream.adopt({os::Descriptor{ends[1]}, "the reader"});
  std::string payload = "weft";
  stream.send({.bytes = 4}, reinterpret_cast<const std::byte*>(payload.data()));
  stream.copy_what_is_unsent();
  payload[0] = 'd';
  ASSERT_TRUE(stream.write());
  EXPECT_EQ(reader.read(sizeof(Frame) + 4, Clock::now() + std::chrono::seconds{20}).substr(sizeof(Frame)), "weft");
}

TEST(VerbsOptions, SelectPortsAsNcclDoes) {
  EXPECT_TRUE(is_selected("", "mlx5_0", 1));
  EXPECT_TRUE(is_selected("mlx5_1", "mlx5_10", 1));
  EXPECT_FALSE(is_selected("=mlx5_1", "mlx5_10", 1));
  EXPECT_TRUE(is_selected("=mlx5_0:2,mlx5_1:1", "mlx5_1", 1));
  EXPECT_FALSE(is_selected("=mlx5_0:2,mlx5_1:1", "mlx5_0", 1));
  EXPECT_FALSE(is_selected("^mlx5,bnxt", "bnxt_re0", 1));
  EXPECT_TRUE(is_selected("^=mlx5_1", "mlx5_10", 1));
}

TEST(VerbsOptions, FindTheRoceV2GidWhereverItIs) {
  EXPECT_EQ(best_gid({{0, false, false, true},
                      {1, true, false, true},
                      {4, true, false, false},
                      {6, false, true, false},
                      {7, true, true, false}}),
            7);
  EXPECT_EQ(best_gid({{0, false, false, true}, {1, true, false, true}, {4, true, false, false}}), 4);
  EXPECT_EQ(best_gid({}), -1);
}

}  // namespace
}  // namespace weft::test
