#include "group/bootstrap/bootstrap.hpp"

#include <format>

#include "group/bootstrap/pmix.hpp"
#include "group/bootstrap/rendezvous.hpp"
#include "group/bootstrap/sealed.hpp"
#include "group/fingerprint.hpp"
#include "group/ranks.hpp"
#include "os/text.hpp"
#include "verbs/failure.hpp"

namespace verbena::group {
namespace {

using os::environment_variable;

[[noreturn]] void refuse_job(std::string cause, std::string remedy) {
  detail::fail(Errc::invalid_argument, join_operation, std::move(cause), std::move(remedy));
}

std::optional<std::size_t> number_in(const char* variable) {
  const std::string_view text = environment_variable(variable);
  if (text.empty()) return std::nullopt;
  if (const auto number = os::parse_number(text, max_ranks)) return *number;
  refuse_job(std::format("{} is \"{}\", which is not a number from 0 to {}", variable,
                         text.substr(0, 80), max_ranks),
             "Correct it or unset it.");
}

struct Place {
  Rank rank;
  std::size_t size;
};

Place place_in_job(std::optional<Rank> rank, std::optional<std::size_t> size) {
  if (!rank) rank = number_in("VERBENA_RANK");
  if (!rank) rank = number_in("RANK");
  if (!rank) refuse_job("this process has no rank", "Set VERBENA_RANK or JoinOptions::rank.");
  if (!size) size = number_in("VERBENA_SIZE");
  if (!size) size = number_in("WORLD_SIZE");
  if (!size) refuse_job("the world size is unknown", "Set VERBENA_SIZE or JoinOptions::size.");
  if (*rank >= *size || *size > max_ranks) {
    refuse_job(std::format("there is no rank {} in a job of size {}", *rank, *size),
               std::format("Ranks count from 0, and a job has at most {}.", max_ranks));
  }
  return {*rank, *size};
}

class CallbackBootstrap final : public Bootstrap {
 public:
  CallbackBootstrap(Place place, AllGather callback)
      : Bootstrap(place.rank, place.size), callback_(std::move(callback)) {}

  std::vector<Bytes> all_gather(std::span<const std::byte> mine, Deadline /*unused*/) override {
    return callback_(mine);
  }

 private:
  AllGather callback_;
};

std::unique_ptr<Bootstrap> over_tcp(Place place, std::vector<Address> places, net::LinkOptions link,
                                    const Secret::Key& roster = {}) {
  if (place.size == 1) {
    return std::make_unique<CallbackBootstrap>(place, [](std::span<const std::byte> mine) {
      return std::vector<Bytes>{Bytes(mine.begin(), mine.end())};
    });
  }
  if (places.front().port == 0) {
    refuse_job("rank 0 has port 0, where the others cannot find it", "Name a port.");
  }
  link.max_frame_bytes += place.size * 1024;
  Rendezvous plan{place.rank, place.size, std::move(places), std::move(link), roster};
  return place.rank == 0 ? rendezvous_root(std::move(plan)) : rendezvous_guest(std::move(plan));
}

Job from_hosts(const Hosts& hosts, const JoinOptions& options, const Secret& secret,
               const std::string& purpose) {
  const auto size = options.size ? options.size : number_in("VERBENA_SIZE");
  if (size && *size != hosts.size()) {
    refuse_job(std::format("the world size is {}, but there are {} hosts", *size, hosts.size()),
               "List one host for each rank.");
  }
  const Place place = place_in_job(options.rank, hosts.size());
  // Rank 0 may listen on 0.0.0.0, say, in its own copy of the file.
  ByteWriter roster;
  for (const Host& host : std::span(hosts).subspan(1)) roster.put(to_string(host.address));
  return {over_tcp(place, {hosts[0].address}, {secret, purpose},
                   secret.derive("roster", roster.bytes())),
          hosts[place.rank].device};
}

}  // namespace

std::vector<Address> places_beside(const std::string& host, const std::string& purpose) {
  // Below the ports that Linux gives to outgoing connections, and below torchrun's 29400 and 29500.
  constexpr std::uint32_t first_port = 20000;
  constexpr std::uint32_t ports = 9000;
  std::vector<Address> places;
  for (Fingerprint mix = Fingerprint().add(purpose); places.size() < 8; mix.add(places.size())) {
    places.emplace_back(host, static_cast<std::uint16_t>(first_port + mix.value() % ports));
  }
  return places;
}

Job find_job(const JoinOptions& options) {
  const Secret secret = options.secret ? *options.secret : Secret::load();
  std::string purpose = "job 1 ";  // With the version of the group layer's protocols.
  purpose += options.job.empty() ? environment_variable("VERBENA_JOB") : options.job;
  const auto place = [&] { return place_in_job(options.rank, options.size); };

  if (options.all_gather) {
    return {
        sealed(std::make_unique<CallbackBootstrap>(place(), options.all_gather), secret, purpose)};
  }
  if (!options.hosts.empty()) return from_hosts(options.hosts, options, secret, purpose);
  if (options.root) return {over_tcp(place(), {*options.root}, {secret, purpose})};
  if (const auto path = environment_variable("VERBENA_HOSTS"); !path.empty()) {
    return from_hosts(read_hosts(std::string(path)), options, secret, purpose);
  }
  if (const auto root = environment_variable("VERBENA_ROOT"); !root.empty()) {
    return {over_tcp(place(), {root}, {secret, purpose})};
  }
  // Before PMIx, since where srun starts torchrun, the PMIx ranks are torchrun's agents.
  if (const auto master = environment_variable("MASTER_ADDR");
      !master.empty() && !environment_variable("RANK").empty()) {
    for (const char* name : {"MASTER_PORT", "TORCHELASTIC_RUN_ID"}) {
      purpose += std::format(" {}", environment_variable(name));
    }
    return {over_tcp(place(), places_beside(std::string(master), purpose), {secret, purpose})};
  }
  if (!environment_variable("PMIX_NAMESPACE").empty()) {
    return {sealed(pmix_bootstrap(), secret, purpose)};
  }
  refuse_job(
      "no launcher started this process, and it has no hosts file",
      "Start it with `verbena launch -n N --`, mpirun, `srun --mpi=pmix` or torchrun, or set "
      "VERBENA_HOSTS and VERBENA_RANK.");
}

Error absence_error(std::span<const Rank> missing, const std::string& more_remedy) {
  return {Errc::timeout,
          {.operation = join_operation,
           .cause = name_ranks(missing) + " did not come by the deadline",
           .remedy = "Check that every rank was started, and can reach rank 0." + more_remedy,
           .rank = missing.front()}};
}

}  // namespace verbena::group
