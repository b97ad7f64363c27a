#!/usr/bin/env bash
# Runs the kernel tests on processors that this x86-64 machine is not. Usage: run_all.sh BUILD_FOLDER
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
if [[ $(uname -m) != x86_64 ]]; then
  echo "Skipped: the emulated processors are tested from x86-64 only."
  exit 0
fi

# Fails if the emulated CPU lacked the instruction set, since the tests would only skip.
run() {
  local isas=$1 output filter
  shift
  echo "== $isas, under ${1##*/}"
  filter=$(printf '*/%s:' $isas)
  output=$("$@" --gtest_brief=1 --gtest_filter="$filter" 2>&1) || { echo "$output"; return 1; }
  grep -E '^\[ +(PASSED|SKIPPED) +\]' <<<"$output"
  ! grep 'this CPU lacks' <<<"$output"
}

cd "$build"
run scalar qemu-x86_64 -cpu Nehalem ./kernel_tests
run avx2 qemu-x86_64 -cpu Haswell ./kernel_tests
# QEMU has no AVX-512.
grep -qw avx512vbmi /proc/cpuinfo || run avx512 "$here/run_in_bochs.sh" bochs ./kernel_tests

sysroot=$build/aarch64/sysroot
if [[ ! -d $sysroot ]]; then
  echo "Unpacking this distribution's arm64 libraries into $sysroot"
  rm -rf "$sysroot.partial"
  mkdir -p "$sysroot.partial"
  mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 \
    --components="$(. /etc/os-release && [[ $ID == ubuntu ]] && echo main,universe || echo main)" \
    --include=libstdc++6,libc6-dev,libabsl-dev,libcli11-dev,libgmock-dev,libgtest-dev,libhwloc-dev \
    --include=libcurl4-openssl-dev,libhwy-dev,libtbb-dev,liburing-dev,libxxhash-dev,nlohmann-json3-dev \
    "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$sysroot.partial"
  # Newer releases keep everything under /usr, and rely on this link.
  [[ -e $sysroot.partial/lib ]] || ln -s usr/lib "$sysroot.partial/lib"
  mv "$sysroot.partial" "$sysroot"
fi
cmake -S "$here/../.." -B aarch64 -G Ninja --log-level=WARNING -DTIERLINE_TESTS=ON -DTIERLINE_CUDA=OFF \
  --toolchain "$here/aarch64.cmake" -DCMAKE_SYSROOT="$sysroot" >/dev/null
cmake --build aarch64 --target kernel_tests -j "$(nproc)" -- --quiet
run neon qemu-aarch64 -cpu cortex-a72 -L "$sysroot" aarch64/kernel_tests
run neon_dot qemu-aarch64 -cpu neoverse-n1 -L "$sysroot" aarch64/kernel_tests
