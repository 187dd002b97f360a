cmake_minimum_required(VERSION 3.25)
project(winnow VERSION 0.1.0 LANGUAGES CXX)

option(WINNOW_TESTS "Build the tests and the GPU simulator" ${PROJECT_IS_TOP_LEVEL})
option(WINNOW_CUDA "Build the CUDA kernels where nvcc is found" ON)

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)

add_subdirectory(core)
add_subdirectory(graph)
add_subdirectory(allocator)
add_subdirectory(cpu_kernels)
add_subdirectory(cuda_kernels)
add_subdirectory(backend)
add_subdirectory(cli)

if(WINNOW_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
