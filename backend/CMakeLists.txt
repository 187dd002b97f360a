winnow_layer(backend USES winnow_graph winnow_allocator winnow_cpu_kernels winnow_cuda_kernels)
find_package(nlohmann_json CONFIG REQUIRED)
target_link_libraries(winnow_backend PRIVATE winnow_authoring nlohmann_json::nlohmann_json)
winnow_precompile(winnow_backend fmt/ranges.h backend/ops/op.h core/dispatch.h core/elements.h
  winnow/session.h)

# A family's file ops/NAME.cc defines register_NAME; the registry includes this list of them.
file(GLOB op_files CONFIGURE_DEPENDS ops/*.cc)
foreach(file IN LISTS op_files)
  file(STRINGS ${file} registers REGEX "^void register_" LIMIT_COUNT 1)
  if(NOT registers)
    list(REMOVE_ITEM op_files ${file})
  endif()
endforeach()
list(TRANSFORM op_files REPLACE "^.*/([^/]+)\\.cc$" "WINNOW_OP_FAMILY(\\1)\n" OUTPUT_VARIABLE families)
string(JOIN "" families ${families})
file(CONFIGURE OUTPUT op_families.inc CONTENT "${families}")
set_source_files_properties(ops/registry.cc PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# Definitions only check arguments; their kernels do the work.
set_source_files_properties(${op_files} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

# The proof for batching runs once for a session.
file(GLOB row_files CONFIGURE_DEPENDS ops/rows/*.cc)
set_source_files_properties(${row_files} tools/batching.cc
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)

# Reports take no time to write, and long to optimise.
set_source_files_properties(tools/diff/findings.cc tools/diff/findings_json.cc tools/diff/differ.cc
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)

set_source_files_properties(session/session.cc PROPERTIES
  COMPILE_DEFINITIONS WINNOW_VERSION="${PROJECT_VERSION}")

# The library that clients link. It exports only what include/winnow declares.
add_library(winnow SHARED library.map)
add_library(winnow::winnow ALIAS winnow)
target_include_directories(winnow PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(winnow PUBLIC cxx_std_20)
foreach(layer backend authoring graph allocator cpu_kernels cuda_kernels core)
  target_sources(winnow PRIVATE $<TARGET_OBJECTS:winnow_${layer}>)
endforeach()
target_link_libraries(winnow PRIVATE winnow_backend winnow_authoring)
target_link_options(winnow PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/library.map
  $<$<NOT:$<CONFIG:Sanitize>>:LINKER:--no-undefined>)  # The program brings the sanitizers.
set_target_properties(winnow PROPERTIES LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR})
# The dependencies may need the libstdc++ that lies beside them, and the program chooses which loads.
foreach(library winnow winnow_backend)
  target_link_directories(${library} INTERFACE $<BUILD_INTERFACE:$<TARGET_FILE_DIR:re2::re2>>)
endforeach()
