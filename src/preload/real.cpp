#include "preload/real.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

namespace verbena::preload {
namespace {

constexpr const char* libibverbs = "libibverbs.so.1";
constexpr const char* librdmacm = "librdmacm.so.1";

}  // namespace

void* find_real(const char* name) noexcept {
  // RTLD_NEXT would miss a library that came with a plug-in, such as a Python module.
  void* library =
      ::dlopen(std::string_view(name).starts_with("rdma_") ? librdmacm : libibverbs, RTLD_LAZY);
  void* function = library != nullptr ? ::dlsym(library, name) : nullptr;
  if (function == nullptr) {
    std::fprintf(stderr, "verbena: %s\n", ::dlerror());
    ::_exit(127);
  }
  return function;
}

bool is_in_librdmacm(const void* code) noexcept {
  Dl_info place{};
  return ::dladdr(code, &place) != 0 && std::string_view(place.dli_fname).contains("/librdmacm.so");
}

}  // namespace verbena::preload
