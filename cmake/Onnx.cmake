# The target `onnx`: ONNX's messages, schemas, parser and inference as a shared library. conda-forge
# has no libonnx this new, so it is compiled from the C++ sources in ONNX's Python package.
set(ONNX_VERSION 1.24.0)
find_package(Protobuf CONFIG REQUIRED GLOBAL)

cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST patterns)
list(PREPEND patterns ${CMAKE_PREFIX_PATH})
list(TRANSFORM patterns APPEND /lib/python3*/site-packages)
file(GLOB package_folders ${patterns})
find_path(WINNOW_ONNX_PACKAGES onnx-${ONNX_VERSION}.dist-info/METADATA PATHS ${package_folders}
  DOC "A folder in which pip has installed onnx ${ONNX_VERSION}")
if(NOT WINNOW_ONNX_PACKAGES)
  message(FATAL_ERROR "winnow compiles ONNX from its Python package, which is not under "
    "CMAKE_PREFIX_PATH. Run `pip install --no-deps --target DIR onnx==${ONNX_VERSION}`, and "
    "configure with -DWINNOW_ONNX_PACKAGES=DIR.")
endif()

# Generated while configuring, since the linter needs the headers and builds nothing.
set(root ${PROJECT_BINARY_DIR}/onnx-${ONNX_VERSION})
set(package ${WINNOW_ONNX_PACKAGES}/onnx)
if(NOT EXISTS ${root}/winnow_onnx/onnx-ml.pb.h)
  file(REMOVE_RECURSE ${root})
  file(COPY ${package} DESTINATION ${root} FILES_MATCHING PATTERN *.h PATTERN *.cc
    PATTERN backend EXCLUDE PATTERN reference EXCLUDE PATTERN cpp2py_export.cc EXCLUDE)
  string(REGEX MATCH "([0-9]+)\\.([0-9]+)\\.([0-9]+)" _ ${ONNX_VERSION})
  set(ONNX_VERSION_MAJOR ${CMAKE_MATCH_1})
  set(ONNX_VERSION_MINOR ${CMAKE_MATCH_2})
  set(ONNX_VERSION_PATCH ${CMAKE_MATCH_3})
  configure_file(${package}/common/version.h.in ${root}/onnx/common/version.h @ONLY)
  foreach(name onnx-ml onnx-data onnx-operators-ml)
    file(READ ${package}/${name}.proto text)
    # Models in JSON and in protobuf's text format need the full runtime's reflection.
    string(REPLACE "option optimize_for = LITE_RUNTIME;" "" text "${text}")
    # Protobuf ends a process in which two libraries register one name, so these names are private.
    string(REPLACE "package onnx;" "package winnow_onnx;" text "${text}")
    string(REPLACE "import \"onnx/" "import \"winnow_onnx/" text "${text}")
    file(WRITE ${root}/winnow_onnx/${name}.proto "${text}")
    file(WRITE ${root}/onnx/${name}.pb.h
      "#include \"winnow_onnx/${name}.pb.h\"\nnamespace onnx = winnow_onnx;\n")
    list(APPEND protos winnow_onnx/${name}.proto)
  endforeach()
  get_target_property(protoc protobuf::protoc LOCATION)
  execute_process(COMMAND ${protoc} --cpp_out=. ${protos} WORKING_DIRECTORY ${root}
    COMMAND_ERROR_IS_FATAL ANY)
endif()

file(GLOB_RECURSE sources ${root}/*.cc)
add_library(onnx SHARED ${sources})
set_target_properties(onnx PROPERTIES CXX_VISIBILITY_PRESET default SOVERSION ${ONNX_VERSION}
  EXPORT_COMPILE_COMMANDS OFF)
# Not SYSTEM, so that these headers come before those of an older libonnx among the dependencies.
target_include_directories(onnx PUBLIC ${root})
target_compile_definitions(onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=winnow_onnx
  PRIVATE __ONNX_NO_DOC_STRINGS)
target_link_libraries(onnx PUBLIC protobuf::libprotobuf)
target_link_options(onnx PRIVATE LINKER:-Bsymbolic-functions)
# Nearly all of it runs once, to fill in the schemas, so its size counts and its speed does not.
target_compile_options(onnx PRIVATE -w $<IF:$<CONFIG:Release>,-Os,-O0> -U__SANITIZE_THREAD__)

# Files that can be compiled as one share their templates, which are most of the compiler's work.
set_target_properties(onnx PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(source MATCHES "\\.pb\\.cc$")
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O1)
  elseif(name MATCHES "^(defs|old)$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  elseif(NOT name STREQUAL "tensor_proto_util")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP rest)
  endif()
endforeach()
