#pragma once

// All of Verbena but the optional Asio layer.

#include <verbena/channel/channel.hpp>
#include <verbena/channel/connect.hpp>
#include <verbena/channel/listener.hpp>
#include <verbena/channel/messenger.hpp>
#include <verbena/channel/poller.hpp>
#include <verbena/channel/prepared_channel.hpp>
#include <verbena/deadline.hpp>
#include <verbena/error.hpp>
#include <verbena/group/node.hpp>
#include <verbena/group/numa.hpp>
#include <verbena/net/address.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/buffer_pool.hpp>
#include <verbena/verbs/completion.hpp>
#include <verbena/verbs/completion_queue.hpp>
#include <verbena/verbs/context.hpp>
#include <verbena/verbs/device.hpp>
#include <verbena/verbs/endpoint.hpp>
#include <verbena/verbs/feature.hpp>
#include <verbena/verbs/pool_leases.hpp>
#include <verbena/verbs/port.hpp>
#include <verbena/verbs/post_result.hpp>
#include <verbena/verbs/protection_domain.hpp>
#include <verbena/verbs/qp_type.hpp>
#include <verbena/verbs/queue_pair.hpp>
#include <verbena/verbs/region.hpp>
#include <verbena/verbs/remote_span.hpp>
#include <verbena/verbs/request.hpp>
#include <verbena/verbs/serialize.hpp>
#include <verbena/verbs/slice.hpp>
