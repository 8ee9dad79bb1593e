# shellcheck shell=bash
# Shared by the project's scripts, which source it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# usage STATUS prints the comment at the top of the running script and exits.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&$(($1 ? 2 : 1))
  exit "$1"
}

apt_as_root() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@")
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo here. As root, run: apt-get $*"
    command=(sudo "${command[@]}")
  fi
  "${command[@]}" >/dev/null
}

# need_packages PACKAGE... installs those that are missing.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "this system has no apt. Going on in the hope that it has its equivalents of: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  # One unreachable source fails the update, yet the others may well have the packages.
  (apt_as_root update) 2>/dev/null || true
  apt_as_root install -y --no-install-recommends "${missing[@]}" ||
    die "could not install ${missing[*]}"
}

# package_list PURPOSE prints the names in scripts/packages/PURPOSE.txt.
package_list() { awk '{ sub(/[#\r].*/, "") } NF { print $1 }' "$root/scripts/packages/$1.txt"; }

# need PURPOSE... installs what scripts/packages/PURPOSE.txt lists.
need() {
  local purpose names packages=()
  for purpose; do
    [[ -f $root/scripts/packages/$purpose.txt ]] || die "there is no package list named $purpose"
    mapfile -t names < <(package_list "$purpose")
    packages+=("${names[@]}")
  done
  need_packages "${packages[@]}"
}

# conda_forge FOLDER ARGUMENT... installs packages from conda-forge there.
conda_forge() {
  command -v micromamba >/dev/null || die "installing ${*:2} takes micromamba"
  say "installing ${*:2} from conda-forge in $1"
  micromamba create -y -p "$1" -c conda-forge "${@:2}" >/dev/null
}

# configure PRESET [CMAKE_OPTION...] makes or updates build/PRESET.
configure() {
  local strict=OFF
  # Only the compiler that CI uses is known to find nothing to warn of.
  [[ $("${CXX:-c++}" -dumpversion) != 16* ]] || strict=ON
  cmake -S "$root" --preset "$@" -DCMAKE_COMPILE_WARNING_AS_ERROR=$strict --log-level=WARNING \
    >/dev/null
}

# build PRESET [TARGET...] builds those targets, or all.
build() { cmake --build "$root/build/$1" ${2:+--target "${@:2}"} >&2; }

# Builds build/release/bin/verbena without calling for what only the tests need.
build_command_line() {
  [[ -f $root/build/release/build.ninja ]] || configure release -DVERBENA_BUILD_TESTS=OFF
  build release verbena_cli
}
