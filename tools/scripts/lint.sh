#!/usr/bin/env bash
# Usage: lint.sh BUILD_FOLDER, with the linters on PATH.
set -euo pipefail

build=$1
sources() { git ls-files -z --cached --others --exclude-standard "$@"; }

sources '*.h' '*.hpp' '*.c' '*.cc' '*.cu' | xargs -0 clang-format --dry-run --Werror
ruff format --check --quiet .
ruff check --quiet .
mypy
sources '*.c' '*.cc' '*.cu' | xargs -0 python "$(dirname "$0")/tidy.py" "$build"
echo "clang-format, ruff, mypy and clang-tidy found nothing."
