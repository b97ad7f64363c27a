#!/usr/bin/env bash
# Usage: lint.sh BUILD_FOLDER, with the linters on PATH.
set -euo pipefail

build=$1
sources() { git ls-files -z --cached --others --exclude-standard "$@"; }

sources '*.h' '*.hpp' '*.c' '*.cc' '*.cu' | xargs -0 clang-format --dry-run --Werror
ruff format --check --quiet .
ruff check --quiet .
mypy

# Clang does not know GCC's scheduling options or its precompiled headers, and reads
# the kernels as the stand-in for CUDA does.
mkdir -p "$build/lint"
# The sanitizers' headers come with GCC.
ln -sfn "$(g++ -print-file-name=include/sanitizer)" "$build/lint/sanitizer"
jq 'map(select(.command | contains("nvcc") | not)
        | .command |= gsub(" -f(no-)?(schedule-insns|sched-pressure|tree-reassoc)| -include \\S*cmake_pch.hxx"; ""))' \
  "$build/compile_commands.json" >"$build/lint/compile_commands.json"
sources '*.c' '*.cc' '*.cu' | xargs -0 -n 1 -P "$(nproc)" \
  clang-tidy --quiet -p "$build/lint" --extra-arg="-isystem$(realpath "$build/lint")" 2>&1 |
  { grep -v ' generated\.$\|Processing file' || true; }
echo "clang-format, ruff, mypy and clang-tidy found nothing."
