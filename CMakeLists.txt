cmake_minimum_required(VERSION 3.25)
project(tierline VERSION 0.1.0 LANGUAGES C CXX)

option(TIERLINE_TOOLS "Build the tierline command" ON)
option(TIERLINE_TESTS "Build the tests" OFF)
option(TIERLINE_PYTHON "Build the Python module" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(absl REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(TBB 2021 REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy>=1.0.3)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.4)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing>=2.2)

add_library(tierline_options INTERFACE)
target_include_directories(tierline_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(
  tierline_options
  INTERFACE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
            $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)

add_subdirectory(kernels)
add_subdirectory(io)
add_subdirectory(policies)
add_subdirectory(placement)
add_subdirectory(runtime)
add_subdirectory(tools)
