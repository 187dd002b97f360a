find_package(benchmark CONFIG REQUIRED)
include_directories(${PROJECT_SOURCE_DIR})
# run.py loads these libraries with ctypes.
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_CUDA_VISIBILITY_PRESET default)
# The time that is measured goes to winnow. Only drawing the inputs needs to be quick.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Og>)
set_source_files_properties(harness/samples.cc PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR}/harness)
add_library(winnow_harness SHARED ${sources})
target_link_libraries(winnow_harness PUBLIC winnow)
winnow_precompile(winnow_harness)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS workloads.txt)
file(READ workloads.txt table)
file(CONFIGURE OUTPUT workloads.inc CONTENT "R\"table(@table@)table\"" @ONLY)
add_executable(winnow_benchmarks kernels.cc)
target_include_directories(winnow_benchmarks PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(winnow_benchmarks PRIVATE winnow_harness benchmark::benchmark)

add_executable(winnow_run_overhead run_overhead.cc)
target_link_libraries(winnow_run_overhead PRIVATE winnow benchmark::benchmark)
set_source_files_properties(run_overhead.cc PROPERTIES COMPILE_OPTIONS -O1)

add_custom_target(bench_programs DEPENDS winnow_benchmarks)
if(WINNOW_HAS_CUDA)
  add_library(winnow_hollow_cuda MODULE hollow_cuda.cc)
  target_include_directories(winnow_hollow_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # It is slow to compile, and of use only on a GPU.
  add_library(winnow_cub_peer MODULE EXCLUDE_FROM_ALL cub_peer.cu)
  add_dependencies(bench_programs winnow_cub_peer winnow_hollow_cuda gpusim)
endif()
