"""A host outside the checkout builds against an installed Tierline, and against its package."""

import os
import re
import shutil
import subprocess

import pytest

from conftest import BUILD, ROOT

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(host C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(tierline 0.1 REQUIRED)
add_executable(host run_experts.c)
add_executable(wrapped wrapped.cc)
target_link_libraries(host tierline::tierline)
target_link_libraries(wrapped tierline::tierline)
"""
WRAPPED = """
#include <tierline/tierline.hpp>
int main(int, char** arguments) {
  tierline::api::Model model;
  return tierline::api::Open(arguments[1], {{"ram", "64M"}}, model) ? 1 : 0;
}
"""


def output(*words, **environment):
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("this is not Debian or Ubuntu")
    folder = tmp_path_factory.mktemp("package")
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (path,) = folder.glob("tierline_*.deb")
    return path


@pytest.fixture(scope="module", params=["cmake", "debian"])
def prefix(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    if request.param == "cmake":
        output("cmake", "--install", BUILD, "--prefix", root / "usr")
    else:
        output("dpkg-deb", "--extract", request.getfixturevalue("package"), root)
    return root / "usr"


@pytest.fixture
def example(tmp_path):
    return shutil.copy(ROOT / "tools/examples/run_experts.c", tmp_path)


def test_a_host_builds_with_cmake(prefix, example, tmp_path, mach2):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    (tmp_path / "wrapped.cc").write_text(WRAPPED)
    built = tmp_path / "build"
    output("cmake", "-S", tmp_path, "-B", built, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", built)
    assert str(prefix) in output("ldd", built / "host")
    assert output(built / "host", mach2, "64M") == output(BUILD / "run_experts", mach2, "64M")
    output(built / "wrapped", mach2)


def test_a_host_builds_with_pkg_config(prefix, example, tmp_path, mach2):
    (found,) = prefix.rglob("tierline.pc")
    flags = output("pkg-config", "--cflags", "--libs", "tierline", PKG_CONFIG_PATH=found.parent)
    strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
    output("cc", *strict, example, *flags.split(), "-o", tmp_path / "host")
    printed = output(tmp_path / "host", mach2, "64M", LD_LIBRARY_PATH=found.parents[1])
    assert printed == output(BUILD / "run_experts", mach2, "64M")


def test_the_library_exports_the_headers_functions_and_nothing_else(prefix):
    header = (prefix / "include/tierline/tierline.h").read_text()
    declared = re.findall(r"^TIERLINE_API [^(]*\b(tierline_\w+)\(", header, re.M)
    (library,) = prefix.rglob("libtierline.so")
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert "tierline_open" in exported
    assert sorted(exported) == sorted(declared)


def test_serve_finds_its_plug_in_and_that_its_library(prefix, servable, tmp_path):
    if not (BUILD / "libggml-tierline.so").exists():
        pytest.skip("the plug-in was not built")
    host = tmp_path / "llama-server"
    host.write_text('#!/bin/sh\nldd "$GGML_BACKEND_PATH"\n')
    host.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    printed = output(prefix / "bin/tierline", "serve", servable, "--ram", "2G", PATH=path)
    assert f"libtierline.so.0 => {prefix}" in printed


def test_the_package_names_the_libraries_that_it_needs(package):
    needs = output("dpkg-deb", "--field", package, "Depends")
    for library in ("libabsl", "libcurl", "libhwloc", "libtbb", "liburing"):
        assert library in needs
