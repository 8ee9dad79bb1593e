// `verbena doctor`: what usually goes wrong on a host, each with its fix.

#include "doctor/checks.hpp"
#include "subcommands.hpp"

namespace verbena::doctor {
namespace {

std::optional<Context> check_devices(const std::string& name, Findings& findings) {
  try {
    check_drivers(findings);
    check_ports(findings);
    return check_choice(name, findings);
  } catch (const Error& error) {
    findings.fail("device", error, "Correct the setting, or choose from `verbena devices`.");
    return std::nullopt;
  }
}

std::optional<Secret> check_secret(Findings& findings) {
  try {
    Secret secret = Secret::load();
    findings.pass("secret", "read from " + secret.origin());
    return secret;
  } catch (const Error& error) {
    findings.fail("secret", error, "Name a file of one line in VERBENA_SECRET_FILE.");
    return std::nullopt;
  }
}

class DoctorCommand final : public cli::Command {
 public:
  void declare(cli::Arguments& arguments) override {
    const auto device =
        arguments.add("--device", device_, "Without it, the one that a program would get")
            .value_name("NAME");
    const auto listen =
        arguments.add("--listen", listen_, "Also wait for another host's doctor, and compare")
            .value_name("HOST:PORT");
    const auto connect =
        arguments.add("--connect", connect_, "Also call another host's doctor, and compare")
            .value_name("HOST:PORT")
            .excludes(listen);
    arguments.add("--wait", wait_seconds_, "Seconds to wait for the other doctor")
        .value_name("S")
        .between(0.001, 86400);
    arguments.add("--hosts", hosts_path_, "Only check this hosts file, and print its ranks")
        .value_name("FILE")
        .excludes(device)
        .excludes(listen)
        .excludes(connect);
    arguments.add("--json", json_, "Print JSON");
  }

  int run() override {
    const Style style = json_ ? Style::json : Style::text;
    if (!hosts_path_.empty()) {
      check_hosts_file(hosts_path_, style);
      return 0;
    }
    const std::optional<Meeting> meeting = requested_meeting();

    Findings findings(style);
    const std::optional<Context> context = check_devices(device_, findings);
    if (context) {
      check_numa(context->device(), findings);
      check_locked_memory(*context, findings);
    }
    check_descriptors(findings);
    check_container(findings);
    const std::optional<Secret> secret = check_secret(findings);
    if (context) check_loopback(*context, findings);
    if (meeting && secret) check_peer(*meeting, *secret, context, findings);
    return findings.conclude() ? 0 : 1;
  }

 private:
  std::optional<Meeting> requested_meeting() const {
    if (listen_.empty() && connect_.empty()) return std::nullopt;
    const bool listens = !listen_.empty();
    return Meeting{listens ? listen_ : connect_, listens,
                   std::chrono::duration<double>(wait_seconds_)};
  }

  std::string device_;
  std::string listen_;
  std::string connect_;
  double wait_seconds_ = 120;
  std::string hosts_path_;
  bool json_ = false;
};

}  // namespace
}  // namespace verbena::doctor

std::unique_ptr<verbena::cli::Command> verbena::cli::make_doctor_command() {
  return std::make_unique<doctor::DoctorCommand>();
}
