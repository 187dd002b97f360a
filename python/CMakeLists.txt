set(Python_FIND_STRATEGY LOCATION)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
  ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)
find_package(dlpack CONFIG REQUIRED)

# A build leaves an importable package here: the extension, and links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/winnow)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/winnow
  winnow/*.py winnow/*.pyi winnow/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/winnow/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)

winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR}/bindings)
# The stable ABI takes effect in a wheel for Python 3.12 or later.
nanobind_add_module(winnow_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN winnow ${sources})
set_target_properties(winnow_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_include_directories(winnow_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(winnow_python PRIVATE winnow Python::NumPy dlpack::dlpack fmt::fmt
  $<$<BOOL:${WINNOW_HAS_CUDA}>:CUDA::cudart>)
winnow_precompile(winnow_python nanobind/nanobind.h fmt/format.h winnow/session.h)
# nanobind optimises for size, but these two are the whole of a call of winnow.torch.
set_source_files_properties(bindings/framework.cc bindings/tensor_session.cc PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)

# The GPU bundle's extension may be for another Python than the build's. nanobind's CMake serves
# just one, so that extension compiles nanobind as a source of its own.
set(WINNOW_BUNDLED_PYTHON "" CACHE FILEPATH "The Python that the GPU bundle is for")
set(WINNOW_BUNDLED_EXTENSION winnow_python PARENT_SCOPE)
if(EXISTS "${WINNOW_BUNDLED_PYTHON}")
  execute_process(COMMAND ${WINNOW_BUNDLED_PYTHON} -c
    "import sysconfig as s; print(s.get_path('include'), s.get_config_var('EXT_SUFFIX'), sep=';', end='')"
    OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  list(POP_FRONT answer headers suffix)
  add_library(winnow_bundled_python MODULE EXCLUDE_FROM_ALL ${sources} ${NB_DIR}/src/nb_combined.cpp)
  set_target_properties(winnow_bundled_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX ${suffix})
  target_include_directories(winnow_bundled_python PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(winnow_bundled_python SYSTEM PRIVATE
    ${headers} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include ${Python_NumPy_INCLUDE_DIRS})
  target_compile_definitions(winnow_bundled_python PRIVATE NB_DOMAIN=winnow NB_COMPACT_ASSERTIONS)
  target_compile_options(winnow_bundled_python PRIVATE -Os -fno-strict-aliasing)
  target_link_libraries(winnow_bundled_python PRIVATE winnow dlpack::dlpack fmt::fmt
    $<$<BOOL:${WINNOW_HAS_CUDA}>:CUDA::cudart>)
  winnow_precompile(winnow_bundled_python nanobind/nanobind.h fmt/format.h winnow/session.h)
  set_source_files_properties(${NB_DIR}/src/nb_combined.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  set(WINNOW_BUNDLED_EXTENSION winnow_bundled_python PARENT_SCOPE)
endif()

if(WINNOW_ORT)
  file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)
  add_dependencies(winnow_python winnow_ort)
  set(ort_plugin winnow_ort winnow/lib)
endif()

file(GLOB licenses ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
list(TRANSFORM licenses PREPEND nanobind=)
# nanobind's copy of it has the licence only at the top of each header.
list(APPEND licenses robin_map=${NB_DIR}/ext/robin_map/include/tsl/robin_growth_policy.h)
# What a wheel holds beside the Python sources. NVIDIA's wheels put cuBLAS and NVRTC in nvidia/cu13,
# and cuDNN in nvidia/cudnn.
winnow_install(COMPONENT python EXCLUDE_FROM_ALL LIBDIR winnow/lib
  RUNPATH ../../nvidia/cu13/lib ../../nvidia/cudnn/lib
  LICENSES ${licenses} COMPILED_IN ${dlpack_CONFIG}
  TARGETS winnow_python winnow winnow winnow/lib winnow_cli winnow/bin ${ort_plugin})
