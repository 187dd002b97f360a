find_package(GTest CONFIG REQUIRED)

if(WINNOW_HAS_CUDA)
  add_subdirectory(gpusim)
endif()

# One program, which runs unchanged on a GPU, under gpusim, or with neither.
set(test_sources "")
foreach(folder support core graph allocator cpu_kernels cuda_kernels backend)
  winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  list(APPEND test_sources ${sources})
endforeach()
add_executable(winnow_tests ${test_sources})
target_link_libraries(winnow_tests PRIVATE winnow_backend GTest::gmock GTest::gtest_main)
# Tests compile several times faster so, and spend their time in the library anyway.
target_compile_options(winnow_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
set_source_files_properties(support/tensors.cc PROPERTIES COMPILE_OPTIONS -O1)
