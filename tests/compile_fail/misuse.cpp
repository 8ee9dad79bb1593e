// What the types must refuse, each beside a twin that they accept. check.py compiles this file
// without the misuses, and then with them, when exactly their lines must have errors.

#include <vector>

#include <verbena/verbena.hpp>

#ifdef WITH_MISUSES
#define MISUSE(...) __VA_ARGS__
#else
#define MISUSE(...)
#endif

using namespace verbena;
using enum QpType;

void posting_needs_a_handshake(PreparedQueuePair<rc>& prepared, RcQueuePair& qp, Endpoint peer) {
  qp.post(RcRequest<>()).check();
  MISUSE(prepared.post(RcRequest<>()).check());
  ReceiveRequest<>().post_on(qp).check();
  MISUSE(ReceiveRequest<>().post_on(prepared).check());
  MISUSE(qp = prepared.handshake(peer));
  qp = std::move(prepared).handshake(peer);
}

void const_memory_is_never_written(Channel& channel, Buffer<int>& buffer, const Buffer<int>& frozen,
                                   Region<const int>& constants, RemoteSpan<int> remote) {
  ReceiveRequest<2> request;
  request.receive(buffer);
  MISUSE(request.receive(frozen));
  MISUSE(request.receive(constants));
  request.receive({buffer, buffer.slice(1)});
  MISUSE(request.receive({buffer, frozen.slice(1)}));
  RcRequest<>().write(constants, remote);
  MISUSE(RcRequest<>().read(constants, remote));
  channel.send(frozen);
  MISUSE(channel.receive(frozen));
  channel.read(buffer, remote);
  MISUSE(channel.read(constants, remote));
  frozen.bytes().as<const int>();
  MISUSE(frozen.bytes().as<int>());
}

void temporaries_give_no_slices(const ProtectionDomain& pd, const BufferPool& pool,
                                Channel& channel, Buffer<int>& buffer, std::vector<int>& numbers) {
  buffer.slice(0, 1);
  MISUSE(pd.allocate<int>(4).slice(0, 1));
  const auto pooled = pool.allocate<int>(4);
  pooled.slice(0, 1);
  MISUSE(pool.allocate<int>(4).slice(0, 1));
  buffer.sub_region(4);
  MISUSE(pd.allocate<int>(4).sub_region(4));
  buffer.remote();
  MISUSE(pd.allocate<int>(4, Remote::read).remote());
  RcRequest<>().send(buffer);
  MISUSE(RcRequest<>().send(pd.allocate<int>(4)));
  RcRequest<2>().send({buffer, buffer});
  MISUSE(RcRequest<2>().send({buffer, pd.allocate<int>(4)}));
  channel.post_send(buffer).wait();
  MISUSE(channel.post_send(pd.allocate<int>(4)).wait());
  pd.register_memory(numbers);
  MISUSE(pd.register_memory(std::vector<int>(4)));
}

void requests_take_only_registered_plain_data(const ProtectionDomain& pd, std::vector<int>& numbers,
                                              OpaqueRegion& gpu, PooledBuffer<int>& pooled) {
  const auto registered = pd.register_memory(numbers);
  RcRequest<>().send(registered);
  MISUSE(RcRequest<>().send(numbers));
  pd.allocate<double>(1);
  MISUSE(pd.allocate<std::string>(1));
  RcRequest<>().send(gpu);
  MISUSE(gpu[0]);
  RcRequest<>().send(pooled);
  MISUSE(pooled.remote());
}

void atomics_take_64_bit_words(Buffer<std::uint64_t>& word, RemoteSpan<std::uint32_t> halves) {
  RcRequest<>().fetch_add(word, halves.as<std::uint64_t>(), 1);
  MISUSE(RcRequest<>().fetch_add(word, halves, 1));
}

void handles_move_and_do_not_copy(const ProtectionDomain& pd, Buffer<int>& buffer) {
  const ProtectionDomain shared = pd.share();
  MISUSE(const ProtectionDomain copied = pd);
  MISUSE(const Buffer<int> twice = buffer);
  const Buffer<int> moved = std::move(buffer);
}

// The table of ibv_post_send(3), column by column.
void each_type_has_its_own_operations(Slice<std::uint64_t> local,
                                      RemoteSpan<std::uint64_t> remote) {
  SendRequest<xrc_initiator> xrc;
  xrc.send(local, 1).write(local, remote).write(local, remote, 1).read(local, remote);
  xrc.fetch_add(local, remote, 1).compare_swap(local, remote, 1, 2).send_and_invalidate(local, 1);

  UcRequest<> connected;
  connected.send(local, 1)
      .write(local, remote)
      .write(local, remote, 1)
      .send_and_invalidate(local, 1);
  MISUSE(connected.read(local, remote));
  MISUSE(connected.fetch_add(local, remote, 1));
  MISUSE(connected.compare_swap(local, remote, 1, 2));

  UdRequest<> datagram;
  datagram.send(local).send(local, 1);
  MISUSE(datagram.read(local, remote));
  MISUSE(datagram.write(local, remote));
  MISUSE(datagram.write(local, remote, 1));
  MISUSE(datagram.fetch_add(local, remote, 1));
  MISUSE(datagram.compare_swap(local, remote, 1, 2));
  MISUSE(datagram.send_and_invalidate(local, 1));

  SendRequest<raw_packet> frame;
  frame.send(local);
  MISUSE(frame.send(local, 1));
  MISUSE(frame.write(local, remote));
  MISUSE(frame.read(local, remote));
}

void requests_suit_their_queue_pair(RcQueuePair& reliable, UcQueuePair& connected,
                                    UdQueuePair& datagram, QueuePair<xrc_initiator>& initiator,
                                    QueuePair<xrc_target>& target, const AddressHandle& address,
                                    const MemoryWindow& window, Slice<int> local,
                                    RemoteBytes remote) {
  RcRequest<> request;
  request.post_on(reliable).check();
  MISUSE(request.post_on(datagram).check());
  initiator.post(request.native()).check();
  MISUSE(target.post(request.native()).check());
  target.query_state();
  RcRequest<>().chain(request);
  MISUSE(UdRequest<>().chain(request));
  ReceiveRequest<>().post_on(datagram).check();
  MISUSE(ReceiveRequest<>().post_on(initiator).check());
  UdRequest<>().to(address);
  MISUSE(request.to(address));
  MISUSE(UdRequest<>().to(datagram.address(Endpoint{})));
  window.bind(connected, local, Remote::write);
  MISUSE(window.bind(datagram, local, Remote::write));
  window.invalidate(connected);
  MISUSE(window.invalidate(datagram));
  ExtendedPost(reliable).read(local, remote);
  MISUSE(ExtendedPost(connected).read(local, remote));
  ExtendedPost(connected).write(local, remote);
  MISUSE(ExtendedPost(datagram).write(local, remote));
}

void a_channel_needs_a_handshake_and_has_one_owner(PreparedChannel& prepared, Channel& channel,
                                                   ChannelEndpoint peer, Buffer<int>& buffer) {
  channel.send(buffer);
  MISUSE(prepared.send(buffer));
  Scope scope(channel);
  MISUSE(Scope early(prepared));
  channel = std::move(prepared).handshake(peer);
  MISUSE(channel = prepared.handshake(peer));
  MISUSE(Channel copy = channel);
  MISUSE(Scope moved = std::move(scope));
  Pending<Received> arrival = channel.post_receive(buffer);
  MISUSE(Pending<Received> twin = arrival);
}

void scopes_and_batches_refuse_what_channels_do(const ProtectionDomain& pd, Scope& scope,
                                                ChannelBatch& batch, Buffer<int>& buffer,
                                                const Buffer<int>& frozen, std::vector<int>& plain,
                                                RemoteSpan<int> ints,
                                                RemoteSpan<std::uint64_t> words) {
  scope.receive(buffer);
  MISUSE(scope.receive(frozen));
  scope.send(frozen);
  const auto registered = pd.register_memory(plain);
  scope.send(registered);
  MISUSE(scope.send(plain));
  MISUSE(scope.send(pd.allocate<int>(4)));
  batch.read(buffer, ints);
  MISUSE(batch.read(frozen, ints));
  MISUSE(batch.write(pd.allocate<int>(4), ints));
  scope.fetch_add(words, 1);
  MISUSE(scope.fetch_add(ints, 1));
  scope.write(buffer, ints, {.immediate = 1});
  MISUSE(scope.read(buffer, ints, {.immediate = 1}));
}
