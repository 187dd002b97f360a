# gpusim: a PTX interpreter behind stand-in CUDA libraries. See docs/simulator.md.
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})
# It stands for the GPU and its libraries, which are not instrumented either.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=all;-O2>")
  add_link_options(-fno-sanitize=all)
endif()

# Each function that the real libraries export gets a weak definition, which reports it as not
# modelled.
get_target_property(cudart CUDA::cudart IMPORTED_LOCATION)
get_target_property(cublas CUDA::cublas IMPORTED_LOCATION)
set(cudnn "")
if(WINNOW_HAS_CUDNN AND WINNOW_CUDNN_LIBRARY)
  set(cudnn ${WINNOW_CUDNN_LIBRARY})
endif()
set(functions "")
foreach(real ${cudart} ${cublas} ${cudnn})
  execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${real}
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " T _*cu[A-Za-z0-9_]+" exported "${symbols}")
  list(APPEND functions ${exported})
endforeach()
list(REMOVE_DUPLICATES functions)
list(TRANSFORM functions REPLACE " T (.+)" "MISSING(\\1)")
list(JOIN functions "\n" functions)
configure_file(missing.cc.in missing.cc @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/missing.cc PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

file(GLOB_RECURSE interpreter CONFIGURE_DEPENDS checks/*.cc device/*.cc ops/*.cc ptx/*.cc)
add_library(gpusim_device OBJECT report.cc ${interpreter})
# The interpreter's speed is that of its 32-lane loops, which need AVX2's per-lane shifts.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(gpusim_device PUBLIC -march=x86-64-v3)
endif()
target_compile_options(gpusim_device PUBLIC -ftree-vectorize -fno-trapping-math)
find_package(zstd CONFIG REQUIRED)
target_link_libraries(gpusim_device PRIVATE zstd::libzstd_shared)
winnow_precompile(gpusim_device)

# One library answers to all the names, so that cuBLAS and cuDNN share the runtime's streams and
# memory. It has its own C++ library, so a test that replaces operator new does not reach into it.
set(stand_ins ${PROJECT_BINARY_DIR}/lib/gpusim)
file(GLOB runtime CONFIGURE_DEPENDS runtime/*.cc)
file(GLOB cudnn_sources runtime/cudnn*.cc)
list(REMOVE_ITEM runtime ${cudnn_sources})
add_library(gpusim_cudart SHARED ${runtime} ${CMAKE_CURRENT_BINARY_DIR}/missing.cc)
target_link_libraries(gpusim_cudart PRIVATE gpusim_device)
winnow_precompile(gpusim_cudart)
target_link_options(gpusim_cudart PRIVATE -static-libstdc++
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-Bsymbolic,-z,nodelete)
set_target_properties(gpusim_cudart PROPERTIES
  OUTPUT_NAME cudart SUFFIX .so.13 LIBRARY_OUTPUT_DIRECTORY ${stand_ins})
file(MAKE_DIRECTORY ${stand_ins})
file(CREATE_LINK libcudart.so.13 ${stand_ins}/libcublas.so.13 SYMBOLIC)

add_executable(gpusim launcher.cc)
add_dependencies(gpusim gpusim_cudart)

add_executable(gpusim_tests tests/cublas_test.cc tests/devices_test.cc tests/graphs_test.cc
  tests/global_races_test.cu tests/instructions_test.cc tests/kernels_test.cu)
target_link_libraries(gpusim_tests PRIVATE CUDA::cudart CUDA::cublas GTest::gtest_main)
target_compile_options(gpusim_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
set_target_properties(gpusim_tests PROPERTIES WINNOW_COMPRESS ON)  # So that both forms are read.
target_link_options(gpusim_tests PRIVATE LINKER:--as-needed)  # Or the real cuBLASLt is loaded.
add_dependencies(gpusim_tests gpusim)
set(self_tests --devices 2 --max-instructions 10000000 -- $<TARGET_FILE:gpusim_tests> --gtest_brief=1)
add_test(NAME gpusim COMMAND gpusim ${self_tests})
add_test(NAME gpusim_seeded COMMAND gpusim --seed 1 ${self_tests})

if(cudnn)
  target_sources(gpusim_cudart PRIVATE ${cudnn_sources})
  set_source_files_properties(${cudnn_sources} tests/cudnn_test.cc PROPERTIES
    INCLUDE_DIRECTORIES ${WINNOW_CUDNN_INCLUDE_DIR})
  file(CREATE_LINK libcudart.so.13 ${stand_ins}/libcudnn.so.9 SYMBOLIC)

  # A program of its own, since a machine with a card need not have cuDNN.
  add_executable(gpusim_cudnn_tests tests/cudnn_test.cc)
  target_link_libraries(gpusim_cudnn_tests PRIVATE CUDA::cudart ${cudnn} GTest::gtest_main)
  target_compile_options(gpusim_cudnn_tests PRIVATE -O0)
  add_test(NAME gpusim_cudnn COMMAND gpusim -- $<TARGET_FILE:gpusim_cudnn_tests> --gtest_brief=1)
  # The real library's descriptors need no card.
  add_test(NAME real_cudnn COMMAND gpusim_cudnn_tests --gtest_brief=1 --gtest_filter=CudnnDescriptors.*)
endif()
