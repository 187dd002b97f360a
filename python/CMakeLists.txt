set(Python_FIND_STRATEGY LOCATION)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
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
nanobind_add_module(winnow_python NB_SUPPRESS_WARNINGS NB_DOMAIN winnow ${sources})
set_target_properties(winnow_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_include_directories(winnow_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(winnow_python PRIVATE winnow Python::NumPy dlpack::dlpack fmt::fmt
  $<$<BOOL:${WINNOW_HAS_CUDA}>:CUDA::cudart>)
winnow_precompile(winnow_python nanobind/nanobind.h fmt/format.h winnow/session.h)

if(WINNOW_ORT)
  file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)
  add_dependencies(winnow_python winnow_ort)
  set(ort_plugin winnow_ort winnow/lib)
endif()

# What a wheel holds beside the Python sources. NVIDIA's wheels put cuBLAS and NVRTC in nvidia/cu13.
winnow_install(COMPONENT python EXCLUDE_FROM_ALL LIBDIR winnow/lib RUNPATH ../../nvidia/cu13/lib
  TARGETS winnow_python winnow winnow winnow/lib winnow_cli winnow/bin ${ort_plugin})
