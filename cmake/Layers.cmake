# winnow_layer(NAME [USES targets...] [EXCEPT subfolder]) builds the calling folder as the static
# library winnow_NAME. Files that need the CUDA Toolkit end in .cu or _cuda.cc, and their stand-ins
# for a build without it in _no_cuda.cc.
function(winnow_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "USES")
  winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  if(arg_EXCEPT)
    winnow_glob_sources(others ${CMAKE_CURRENT_SOURCE_DIR}/${arg_EXCEPT})
    list(REMOVE_ITEM sources ${others})
  endif()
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

# winnow_precompile(TARGET [HEADERS...]) parses the usual headers once, and not in each of the
# target's files, where it is most of the compiler's work. A file may differ from its target in its
# level of optimisation, but not in having none: use -Og.
function(winnow_precompile target)
  set(headers algorithm array cmath cstring filesystem functional map memory mutex numeric optional
    set span string unordered_map unordered_set variant vector ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()
