#!/usr/bin/env bash
# Runs a small Mach-2 model at a budget far below its size, and again with all of it in RAM.
set -euo pipefail

build=$1
model=$build/demo.gguf
trap 'rm -f "$model"' EXIT

step() {
  printf '\n$ tierline %s\n' "$*" >&2
  "$build/tierline" "$@"
}

step synth mach2 --layers 3 --experts 320 --vocab 16384 --table-rows 1500000 -o "$model"
step inspect "$model"
tight=$(step replay "$model" --ram 384M --vram 0 --tokens 96)
echo "$tight"
resident=$(step replay "$model" --pin expert=ram --vram 0 --tokens 96)
echo "$resident"

if [[ $(grep '^digest' <<<"$tight") != "$(grep '^digest' <<<"$resident")" ]]; then
  echo "The digests differ. That is a fault in Tierline; please report it." >&2
  exit 1
fi
printf '\nThe digests are equal: every output has the same bits in 384 MiB as with all in RAM.\n'
