include(${PROJECT_SOURCE_DIR}/cmake/Onnx.cmake)

# libzip's own package file also demands its command-line tools.
find_library(WINNOW_ZIP_LIBRARY zip REQUIRED)
find_path(WINNOW_ZIP_INCLUDE_DIR zip.h REQUIRED)

winnow_layer(graph USES winnow_core EXCEPT authoring)
target_link_libraries(winnow_graph PRIVATE onnx ${WINNOW_ZIP_LIBRARY})
target_include_directories(winnow_graph SYSTEM PRIVATE ${WINNOW_ZIP_INCLUDE_DIR})
# Each file of vendors' ops defines a function of its name, and the table calls them all.
file(GLOB families CONFIGURE_DEPENDS load/vendor/families/*.cc)
list(TRANSFORM families REPLACE ".*/(.+)\\.cc$" "WINNOW_VENDOR_FAMILY(\\1)\n")
list(JOIN families "" families)
file(CONFIGURE OUTPUT vendor_families.inc CONTENT "${families}")
set_source_files_properties(load/vendor/vendor.cc PROPERTIES
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
winnow_precompile(winnow_graph fmt/ranges.h onnx/onnx_pb.h core/errors.h core/dispatch.h graph/ir.h)
# Loading spends its time inside protobuf, whose headers are slow to optimise.
target_compile_options(winnow_graph PRIVATE $<$<CONFIG:Release>:-O1>)

add_subdirectory(authoring)

# Protobuf's headers add a field to each message where they see ThreadSanitizer, and then disagree
# with libraries that were built without it.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  target_compile_options(winnow_graph PRIVATE -U__SANITIZE_THREAD__)
  target_compile_options(winnow_authoring PRIVATE -U__SANITIZE_THREAD__)
endif()
