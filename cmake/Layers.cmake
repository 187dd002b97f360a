# winnow_layer(NAME [USES targets...]) builds the calling folder as the static library
# winnow_NAME. Files that need the CUDA Toolkit end in .cu or _cuda.cc, and their stand-ins for a
# build without it in _no_cuda.cc.
function(winnow_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(winnow_${name} STATIC ${sources})
  target_link_libraries(winnow_${name} PUBLIC ${arg_USES})
  # Nothing is generated for another layer to include, so one's objects need not wait for another.
  set_target_properties(winnow_${name} PROPERTIES OPTIMIZE_DEPENDENCIES ON)
endfunction()

function(winnow_glob_sources result folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.cu)
  if(WINNOW_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "_no_cuda\\.cc$")
  else()
    set(stand_ins ${sources})
    list(FILTER stand_ins INCLUDE REGEX "_no_cuda\\.cc$")
    list(FILTER sources EXCLUDE REGEX "(\\.cu|_cuda\\.cc)$")
    list(APPEND sources ${stand_ins})
  endif()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()
