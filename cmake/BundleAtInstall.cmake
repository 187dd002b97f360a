# The part of winnow_install that runs at install time.
#
# The copies get names and symbols of their own. The loader has one namespace for each, so a host's
# protobuf or ONNX would otherwise stand in for winnow's, whatever its version.
cmake_policy(VERSION 3.25...4.3)
include(${CMAKE_CURRENT_LIST_DIR}/LicensesAtInstall.cmake)

function(winnow_run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(winnow_defined_symbols result)
  winnow_run(${arg_NM} --dynamic --defined-only --portability ${ARGN})
  # Type A is the name of a version.
  string(REGEX REPLACE "[^\n]*( A [^\n]*|:)\n" "" output "${output}")
  string(REGEX REPLACE "[@ ][^\n]*\n+" ";" output "${output}")
  string(REGEX MATCHALL "[^;\n]+" symbols "${output}")
  set(${result} ${symbols} PARENT_SCOPE)
endfunction()

function(winnow_cxx_versions result file)
  winnow_run(${arg_NM} --dynamic ${ARGN} ${file})
  string(REGEX MATCHALL "(GLIBCXX|CXXABI)_[0-9.]+" versions "${output}")
  list(REMOVE_DUPLICATES versions)
  set(${result} ${versions} PARENT_SCOPE)
endfunction()

function(winnow_private_name result library)
  cmake_path(GET library FILENAME name)
  string(REGEX REPLACE "^(lib)?(.+)$" "libwinnow-\\2" name ${name})
  set(${result} ${name} PARENT_SCOPE)
endfunction()

function(winnow_copy_library library name)
  file(COPY_FILE ${library} ${private}/${name})
  file(CHMOD ${private}/${name} PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  winnow_run(${arg_STRIP} --strip-unneeded ${private}/${name})
  string(LENGTH "$ENV{DESTDIR}" staging)
  string(SUBSTRING ${private}/${name} ${staging} -1 final)
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} ${final} PARENT_SCOPE)
endfunction()

function(winnow_bundle)
  cmake_parse_arguments(arg "" "LIBDIR;CXX_RUNTIME;PATCHELF;NM;STRIP"
    "BUILT;INSTALLED;RUNPATH;COMPILED_IN;LICENSES" ${ARGV})
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  cmake_path(ABSOLUTE_PATH arg_LIBDIR BASE_DIRECTORY ${prefix} OUTPUT_VARIABLE libdir)
  set(private $ENV{DESTDIR}${libdir}/winnow)
  message(STATUS "Bundling libraries in ${private}")
  file(MAKE_DIRECTORY ${private})

  file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${arg_BUILT} RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|cuda|cublas|cudnn|winnow[a-z_]*)\\.so")
  set(copies ${libraries})

  # The CUDA runtime is shared with the host, so it stays as it is.
  foreach(library IN LISTS libraries)
    if(library MATCHES "/(libcudart\\.so[^/]*)$")
      winnow_copy_library(${library} ${CMAKE_MATCH_1})
      list(REMOVE_ITEM libraries ${library})
    endif()
  endforeach()

  winnow_defined_symbols(symbols ${libraries})
  winnow_defined_symbols(standard_symbols ${arg_CXX_RUNTIME})
  list(REMOVE_DUPLICATES symbols)
  list(REMOVE_ITEM symbols ${standard_symbols})
  list(TRANSFORM symbols REPLACE "^.+$" "\\0 \\0.winnow\n")
  list(JOIN symbols "" symbols)
  file(WRITE ${private}/symbols "${symbols}")
  set(renames --rename-dynamic-symbols ${private}/symbols)
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME old_name)
    winnow_private_name(name ${library})
    list(APPEND renames --replace-needed ${old_name} ${name})
  endforeach()

  winnow_cxx_versions(standard_versions ${arg_CXX_RUNTIME} --defined-only)
  winnow_private_name(newer_name libstdc++.so.6)
  foreach(library IN LISTS libraries)
    winnow_private_name(name ${library})
    winnow_copy_library(${library} ${name})
    winnow_cxx_versions(lacking ${library} --undefined-only)
    list(REMOVE_ITEM lacking ${standard_versions})
    set(use_newer "")
    if(lacking)
      cmake_path(REPLACE_FILENAME library libstdc++.so.6 OUTPUT_VARIABLE newer)
      set(use_newer --replace-needed libstdc++.so.6 ${newer_name})
    endif()
    winnow_run(${arg_PATCHELF} ${renames} ${use_newer} --set-soname ${name} --set-rpath $ORIGIN
      ${private}/${name})
  endforeach()

  # It loads after the system's libstdc++, and so supplies only what that one lacks.
  if(newer)
    winnow_copy_library(${newer} ${newer_name})
    winnow_run(${arg_PATCHELF} --set-soname ${newer_name} --set-rpath $ORIGIN ${private}/${newer_name})
  endif()

  foreach(file IN LISTS arg_INSTALLED)
    cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY ${prefix})
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(RELATIVE_PATH libdir BASE_DIRECTORY ${folder} OUTPUT_VARIABLE way)
    set(runpath $ORIGIN/${way})
    foreach(extra IN ITEMS winnow ${arg_RUNPATH})
      string(APPEND runpath :$ORIGIN/${way}/${extra})
    endforeach()
    winnow_run(${arg_PATCHELF} ${renames} --set-rpath ${runpath} $ENV{DESTDIR}${file})
  endforeach()
  file(REMOVE ${private}/symbols)
  winnow_gather_licenses(FOLDER ${libdir}/winnow/licenses KNOWN ${arg_LICENSES}
    FILES ${copies} ${newer} ${arg_COMPILED_IN})
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
