#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing from a set: "build", "package", "host",
# "test" or "fuzz".
set -euo pipefail

packages=(g++ cmake ninja-build pkg-config libabsl-dev libcli11-dev libcurl4-openssl-dev
  libhwloc-dev libhwy-dev libtbb-dev liburing-dev libxxhash-dev nlohmann-json3-dev)
[[ $1 =~ build|package ]] || packages+=(ca-certificates curl git jq python3-venv)
[[ $1 =~ build|host ]] || packages+=(dpkg-dev file)
[[ $1 =~ build|package|host ]] || packages+=(libboost-context-dev libgmock-dev libgtest-dev)
[[ $1 != fuzz ]] || packages+=(clang-19 libclang-rt-19-dev)
if [[ $1 == test ]]; then
  packages+=(chromium libbenchmark-dev python3-dev)
  # Emulators, for the instruction sets that this CPU may lack.
  if [[ $(uname -m) == x86_64 ]]; then
    packages+=(qemu-user g++-aarch64-linux-gnu mmdebstrap bochs bochs-term bochsbios vgabios
      busybox-static cpio isolinux syslinux-common xorriso)
  fi
fi

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu. The build needs the equivalents of: ${packages[*]}"
  exit 0
fi
missing=()
for package in "${packages[@]}"; do
  dpkg-query -W -f='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
echo "Installing with apt-get: ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}"
