#!/usr/bin/env bash
# Gathers what gpu_check.py needs into one folder, to copy to a machine with a GPU and a C library
# at least as new as this one's. Usage: make_gpu_kit.sh BUILD_FOLDER
set -euo pipefail

kit=$1/gpu-kit
rm -rf "$kit"
mkdir -p "$kit/lib" "$kit/data"
install "$(dirname "$0")/gpu_check.py" "$kit"
install -s "$1/tierline" "$1/gpu_tests" "$kit"
ldd "$kit/tierline" "$kit/gpu_tests" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m)\.so/ { print $3 }' |
  sort -u | xargs cp -L -t "$kit/lib"
[[ ! -d $TIERLINE_TEST_DATA/conformance ]] || cp -r --no-preserve=mode "$TIERLINE_TEST_DATA/conformance" "$kit/data"
echo "Run $kit/gpu_check.py; the folder has $(du -sh "$kit" | cut -f1)."
