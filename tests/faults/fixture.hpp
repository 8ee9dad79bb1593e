#pragma once

#include <verbena/channel/listener.hpp>

#include "channel/fixture.hpp"
#include "group/job.hpp"

namespace verbena::test {

inline const Address any_port{"127.0.0.1", 0};

/// Connects to a listener of this thread. Throws what either side throws.
inline std::pair<Channel, Channel> connect_to_own(Listener& listener, const ProtectionDomain& pd,
                                                  Setup setup = Setup::tcp) {
  Connector connector(pd, listener.address(), {.secret = job_secret(), .setup = setup});
  std::optional<Channel> client;
  std::optional<Channel> server;
  for (const Deadline deadline = patience; !client || !server; std::this_thread::yield()) {
    if (deadline.expired()) throw connector.timeout_error();
    if (!client) client = connector.try_finish();
    if (!server) server = listener.try_accept();
  }
  return {*std::move(client), *std::move(server)};
}

/// Sends a message of no bytes, which takes no memory and no descriptor.
inline void expect_working(std::pair<Channel, Channel>& ends) {
  Pending<Received> arrival = ends.second.post_receive();
  ends.first.send({}, {.immediate = 7}, patience);
  EXPECT_EQ(arrival.wait(patience).immediate, 7U);
}

}  // namespace verbena::test
