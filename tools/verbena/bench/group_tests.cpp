#include <verbena/group/node.hpp>

#include "harness/group_test.hpp"
#include "tests.hpp"

namespace verbena::bench {
namespace {

class NodeGroup {
 public:
  explicit NodeGroup(const Request& request)
      : node_(request.device.empty() ? Node::join()
                                     : Node::join(open(request.device).allocate_pd())) {}

  [[nodiscard]] std::string device_name() const {
    return std::string(node_.pd().context().device().name());
  }
  [[nodiscard]] std::size_t rank() const { return node_.rank(); }
  [[nodiscard]] std::size_t size() const { return node_.size(); }

  std::shared_ptr<double> allocate(std::size_t count) {
    const auto buffer = std::make_shared<Buffer<double>>(node_.pd().allocate<double>(count));
    return {buffer, buffer->data()};
  }

  void barrier() { node_.barrier(); }
  void sum(std::span<double> values) { node_.all_reduce(values); }

 private:
  Node node_;
};

}  // namespace

std::vector<Test> group_tests() { return tests_of_group<NodeGroup>(); }

}  // namespace verbena::bench
