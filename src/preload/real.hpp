#pragma once

/// The way to libibverbs' and librdmacm's own functions, which the preload's exports hide.
namespace verbena::preload {

/// Ends the process if the library lacks the function, as the dynamic linker would have.
void* find_real(const char* name) noexcept;

/// The function that the export `hiding`, whose name is `name`, hides.
template <auto* hiding>
auto* real(const char* name) noexcept {
  static auto* const function = reinterpret_cast<decltype(hiding)>(find_real(name));
  return function;
}

/// Whether a return address is in librdmacm. Its calls to its own functions and to libibverbs land
/// in the preload too, and it must get objects whose private parts it knows.
bool is_in_librdmacm(const void* code) noexcept;

}  // namespace verbena::preload

#define VERBENA_REAL(function) (::verbena::preload::real<function>(#function))
