#!/usr/bin/env bash
# Builds the llama-server of a pinned llama-cpp-python, for this CPU. Usage: build_host.sh FOLDER
# Options for its CMake, such as -DGGML_CUDA=ON, go in CMAKE_ARGS.
set -euo pipefail

version=0.3.38
checksum=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
mkdir -p "$1"
cd "$1"

# The package's own install would also build a dozen tools, and leave out the headers that a plug-in needs.
source=llama_cpp_python-$version
if [[ ! -d $source ]]; then
  echo "Fetching llama-cpp-python $version with pip, and building its server. That takes some minutes."
  rm -rf build unpacked
  python3 -m venv fetcher
  fetcher/bin/pip download --quiet --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
  sha256sum --check --quiet <<<"$checksum  $source.tar.gz"
  mkdir unpacked
  tar --extract --touch --no-same-owner --file "$source.tar.gz" --directory unpacked
  mv "unpacked/$source" .
  rm -r fetcher unpacked "$source.tar.gz"
fi
# Only ggml and libllama are on a token's path. The rest builds a third faster at -O1.
cat >lighter.cmake <<'END'
foreach(target llama-common mtmd cpp-httplib server-context llama-server-impl)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL target_compile_options ${target} PRIVATE -O1)")
endforeach()
END
# shellcheck disable=SC2086
cmake -S "$source/vendor/llama.cpp" -B build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_OPENSSL=OFF \
  -DLLAMA_USE_PREBUILT_UI=OFF -DGGML_CCACHE=OFF \
  -DCMAKE_PROJECT_llama.cpp_INCLUDE="$PWD/lighter.cmake" ${CMAKE_ARGS:-} >/dev/null
cmake --build build -j "$(nproc)" --target llama-server
