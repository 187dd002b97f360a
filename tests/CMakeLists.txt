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
# The shared library comes first, so that the layers supply only what it does not export.
target_link_libraries(winnow_tests PRIVATE winnow winnow_backend GTest::gmock GTest::gtest_main)
target_include_directories(winnow_tests SYSTEM PRIVATE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
# Tests compile several times faster so, and spend their time in the library anyway.
target_compile_options(winnow_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
set_source_files_properties(support/tensors.cc PROPERTIES
  COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
winnow_precompile(winnow_tests fmt/ranges.h gmock/gmock.h core/dispatch.h winnow/session.h)

if(WINNOW_HAS_CUDA)
  set(with_gpu ${CMAKE_CURRENT_SOURCE_DIR}/support/with_gpu.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
# Under gpusim, each shard has a schedule of its own. A kernel that waits reads more the longer a
# schedule keeps it waiting, so the bound on its bytes is checked in order.
set(in_order CumSum.MovesLittleMoreThanItsCompulsoryBytes)
set(unit_tests $<TARGET_FILE:winnow_tests> --gtest_brief=1)
add_test(NAME unit_in_order COMMAND ${with_gpu} ${unit_tests} --gtest_filter=${in_order})
list(APPEND unit_tests --gtest_filter=-${in_order})
set(shards 4)
foreach(shard RANGE 1 ${shards})
  add_test(NAME unit_${shard} COMMAND ${with_gpu} ${unit_tests})
  math(EXPR index "${shard} - 1")
  set_tests_properties(unit_${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index};GPUSIM_SEED=${index};GPUSIM_DEVICES=2")
endforeach()

if(WINNOW_HAS_CUDA)
  # `ctest -C thorough` also runs every test under each of these schedules.
  foreach(seed RANGE 4 6)
    add_test(NAME schedule_${seed} CONFIGURATIONS thorough
      COMMAND gpusim --seed ${seed} -- ${unit_tests})
  endforeach()

  add_executable(winnow_fault_tests faults/faults_test.cc support/kernel_cache.cc)
  target_include_directories(winnow_fault_tests PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(winnow_fault_tests PRIVATE winnow CUDA::cudart GTest::gtest_main)
  target_compile_options(winnow_fault_tests PRIVATE -O0)
  add_test(NAME faults COMMAND gpusim -- $<TARGET_FILE:winnow_fault_tests> --gtest_brief=1)
endif()

add_subdirectory(c_api)
if(WINNOW_HAS_CUDA)
  add_subdirectory(integrations)
endif()
add_subdirectory(stress)
add_subdirectory(fuzz)

# Each Python file is a test of its own, so that ctest runs them side by side.
set(Python_FIND_STRATEGY LOCATION)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(FILTER python_tests EXCLUDE REGEX "^(gpusim|peers|pretrained)/")
if(NOT WINNOW_PYTHON)
  list(FILTER python_tests EXCLUDE REGEX "^(python|packages|integrations)/")
  list(REMOVE_ITEM python_tests benchmarks/test_card.py)
endif()
if(NOT WINNOW_ORT)
  list(REMOVE_ITEM python_tests integrations/test_ort.py)
endif()
if(NOT WINNOW_TRITON)
  list(REMOVE_ITEM python_tests integrations/test_triton.py)
endif()
foreach(file IN LISTS python_tests)
  add_test(NAME ${file} COMMAND Python::Interpreter -m pytest tests/${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# These are one test, since importing PyTorch takes longer than most of them.
set(WINNOW_PEERS_PYTHON "" CACHE FILEPATH "The Python of environment-peers.yml, for tests/peers")
if(WINNOW_PYTHON AND WINNOW_PEERS_PYTHON)
  add_test(NAME peers COMMAND ${WINNOW_PEERS_PYTHON} -m pytest tests/peers
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  list(APPEND python_tests peers)
endif()
set_tests_properties(${python_tests} PROPERTIES ENVIRONMENT
  "WINNOW_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${PROJECT_BINARY_DIR}/python")
