#!/usr/bin/env bash
# Runs fuzzers one after another. Usage: run_all.sh BUILD_FOLDER SECONDS_EACH [NAME...]
set -euo pipefail

here=$(dirname "$(realpath "$0")")
cd "$1"
seconds=$2
names=("${@:3}")
((${#names[@]} > 0)) || names=(gguf safetensors routing settings parked_kv)
for name in "${names[@]}"; do
  echo "== $name"
  mkdir -p "corpus/$name"
  "./fuzz_$name" -max_total_time="$seconds" -max_len=16384 -malloc_limit_mb=200 -timeout=600 \
    -entropic_scale_per_exec_time=1 -dict="$here/words.dict" -artifact_prefix="$name-" \
    "corpus/$name" >"$name.log" 2>&1 || { tail -n 60 "$name.log"; exit 1; }
  tail -n 2 "$name.log"
done
