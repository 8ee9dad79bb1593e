// Heat spreads round a ring of which each rank holds a few cells, until it has evened out.
//
//     verbena launch -n 4 -- heat        or        mpirun -n 4 heat

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <vector>

#include <verbena/verbena.hpp>

namespace vb = verbena;

int main() try {
  auto node = vb::Node::join();
  const vb::Rank left = (node.rank() + node.size() - 1) % node.size();
  const vb::Rank right = (node.rank() + 1) % node.size();

  // Cells 1 to `count` are this rank's. The neighbours write their edges on either side.
  constexpr std::size_t count = 4;
  auto cells = node.pd().allocate<double>(count + 2, vb::Remote::write);
  const auto theirs = node.share(cells.remote());
  if (node.rank() == 0) cells[1] = 1000;

  for (double change = 1; change > 1e-4;) {
    node.scope([&](vb::MultiScope& scope) {
      scope.write(cells.slice(1, 1), theirs[left][count + 1]);
      scope.write(cells.slice(count, 1), theirs[right][0]);
    });
    node.barrier();

    const std::vector<double> old(cells.begin(), cells.end());
    change = 0;
    for (std::size_t i = 1; i <= count; ++i) {
      cells[i] = (old[i - 1] + 2 * old[i] + old[i + 1]) / 4;
      change = std::max(change, std::abs(cells[i] - old[i]));
    }
    change = node.all_reduce(change, vb::Reduce::max);
  }

  const double mine = std::reduce(cells.begin() + 1, cells.end() - 1);
  const double total = node.all_reduce(mine);
  if (node.rank() == 0) {
    std::printf("%zu ranks: heat %.1f, of which %.1f at rank 0\n", node.size(), total, mine);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
