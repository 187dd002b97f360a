winnow_layer(cuda_kernels USES winnow_allocator)

set_source_files_properties(nn/cudnn_cuda.cc PROPERTIES
  COMPILE_DEFINITIONS WINNOW_HAS_CUDNN=$<BOOL:${WINNOW_HAS_CUDNN}>
  INCLUDE_DIRECTORIES $<$<BOOL:${WINNOW_HAS_CUDNN}>:${WINNOW_CUDNN_INCLUDE_DIR}>)
# This puts cuDNN's folder on the search path of what is built, though nothing links to it.
if(WINNOW_CUDNN_LIBRARY)
  cmake_path(GET WINNOW_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  target_link_directories(winnow_cuda_kernels PUBLIC ${cudnn_folder})
endif()

# NVRTC compiles generated kernels against the .cuh files of fusion/ and whatever those include.
file(GLOB pending CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} fusion/*.cuh)
set(embedded "")
set(names "")
set(texts "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST embedded)
    continue()
  endif()
  list(APPEND embedded ${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  string(APPEND names "\"${header}\",\n")
  string(APPEND texts "R\"header(${text})header\",\n")
  string(REGEX MATCHALL "#include \"[^\"]+" includes "${text}")
  list(TRANSFORM includes REPLACE "#include \"" "")
  list(APPEND pending ${includes})
endwhile()
string(SHA256 digest "${names}${texts}")
file(CONFIGURE OUTPUT embedded_headers.inc @ONLY CONTENT [[
constexpr const char* kHeaderNames[] = {@names@};
constexpr const char* kHeaderTexts[] = {@texts@};
constexpr const char* kHeadersDigest = "@digest@";
]])
set_source_files_properties(fusion/nvrtc_cuda.cc PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
