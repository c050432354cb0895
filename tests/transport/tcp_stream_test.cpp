#include "transport/tcp/tcp_stream.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

namespace weft::test {
namespace {

using namespace transport;

TEST(TcpStream, KeepsUpOnlyWhileItsPeerTakesLargeWritesAtOnce) {
  const Deadline deadline = Clock::now() + std::chrono::seconds{20};
  const Secret secret = random_secret();
  Listener listener{choose_interface(list_interfaces(), "=lo", AF_INET).address, secret};
  TcpStream stream{std::chrono::seconds{30}};
  stream.dial(listener.address(), "the peer", {.secret = secret});
  while (!stream.is_idle() && Clock::now() < deadline) stream.write();
  const Socket peer = std::move(listener.accept(deadline).value().socket);
  EXPECT_FALSE(stream.keeps_up()) << "nothing is known yet";

  const std::vector<std::byte> payload(least_tcp_fragment);
  const auto send = [&] {
    stream.send({.bytes = least_tcp_fragment}, payload.data());
    stream.write();
  };
  while (!stream.keeps_up()) {
    ASSERT_LT(Clock::now(), deadline);
    for (send(); !stream.is_idle() && Clock::now() < deadline;) stream.write();
    static_cast<void>(peer.read(sizeof(Frame) + payload.size(), deadline));
  }

  // The peer reads no more, and the kernel holds far less than this.
  int writes = 0;
  for (; stream.keeps_up() && writes < 2000; ++writes) send();
  EXPECT_FALSE(stream.keeps_up());
  EXPECT_GE(writes, 32) << "a few late acknowledgements prove nothing";
}

}  // namespace
}  // namespace weft::test
