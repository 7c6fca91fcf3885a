cmake_minimum_required(VERSION 3.22)
project(easgd VERSION 0.1.0 DESCRIPTION "Elastic-averaging SGD" LANGUAGES CXX)

option(EASGD_WERROR "Treat compiler warnings as errors" OFF)
option(EASGD_CUDA "Build the CUDA module if nvcc, cuDNN and NCCL are found" ON)
option(EASGD_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# The hot loops are explicit SIMD or oneDNN's, so -O3 would only slow the build.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/Targets.cmake)
include(third_party/Dependencies.cmake)

add_subdirectory(kernels)
add_subdirectory(easgd)
add_subdirectory(ps)
add_subdirectory(worker)
add_subdirectory(cli)

if(EASGD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(test)
endif()
