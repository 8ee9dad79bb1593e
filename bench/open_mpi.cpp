// Open MPI's side of the tests that run under a launcher. MPI aborts the job on an error.

#include <mpi.h>

#include <array>
#include <format>

#include "bench/harness/group_test.hpp"

namespace verbena::bench {
namespace {

class MpiGroup {
 public:
  explicit MpiGroup(const Request& /*request*/) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() { MPI_Finalize(); }

  static std::string device_name() {
    return std::format("Open MPI {}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION);
  }
  [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(rank_); }
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(size_); }

  static std::shared_ptr<double> allocate(std::size_t count) {
    double* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(count * sizeof(double)), MPI_INFO_NULL,
                  static_cast<void*>(&memory));
    return {memory, MPI_Free_mem};
  }

  static void barrier() { MPI_Barrier(MPI_COMM_WORLD); }
  static void sum(std::span<double> values) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
  }

 private:
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::array subcommands{bench_subcommand(tests_of_group<MpiGroup>())};
  return verbena::cli::run_program("open_mpi", "Open MPI's collectives", subcommands, argc, argv);
}
