#pragma once

#include <chrono>
#include <optional>
#include <string>

#include <verbena/net/address.hpp>
#include <verbena/net/secret.hpp>
#include <verbena/verbs/context.hpp>

#include "doctor/findings.hpp"

/// The checks of `verbena doctor`, in the order in which it makes them. A fault of the host becomes
/// a finding. Only a failure to list the devices, or to open any, is thrown.
namespace verbena::doctor {

/// Any device but `shm0`.
inline bool reaches_other_hosts(const Device& device) { return device.name() != "shm0"; }

/// What lies between an adapter and libibverbs: kernel modules, device nodes and providers.
void check_drivers(Findings& findings);

void check_ports(Findings& findings);
/// Opens what a program would, and reports its GID and MTU. An empty name leaves the choice open.
Context check_choice(const std::string& device, Findings& findings);

void check_locked_memory(const Context& context, Findings& findings);
void check_numa(const Device& device, Findings& findings);
void check_descriptors(Findings& findings);
void check_container(Findings& findings);

void check_loopback(const Context& context, Findings& findings);

/// Where two doctors meet.
struct Meeting {
  Address address;
  bool listens = false;
  std::chrono::duration<double> patience;
};

/// Compares this host with the other, and moves data between them. Without a context, it only
/// tells the other why.
void check_peer(const Meeting& meeting, const Secret& secret, const std::optional<Context>& context,
                Findings& findings);

/// Prints the file's ranks. Throws if it is malformed.
void check_hosts_file(const std::string& path, Style style);

}  // namespace verbena::doctor
