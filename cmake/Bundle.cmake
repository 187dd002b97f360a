# winnow_install(COMPONENT name LIBDIR folder TARGETS target folder [target folder]...
#                [EXPORT set] [RUNPATH folders...] [EXCLUDE_FROM_ALL])
#
# Installs each target into its folder, and the libraries that they load into LIBDIR/winnow, so
# that the result runs wherever it is moved. RUNPATH adds folders, relative to LIBDIR, to look in.
function(winnow_install)
  cmake_parse_arguments(PARSE_ARGV 0 arg EXCLUDE_FROM_ALL "COMPONENT;LIBDIR;EXPORT" "TARGETS;RUNPATH")
  set(component COMPONENT ${arg_COMPONENT})
  if(arg_EXCLUDE_FROM_ALL)
    list(APPEND component EXCLUDE_FROM_ALL)
  endif()
  list(TRANSFORM arg_EXPORT PREPEND "EXPORT;" OUTPUT_VARIABLE export)

  set(built "")
  set(installed "")
  while(arg_TARGETS)
    list(POP_FRONT arg_TARGETS target folder)
    install(TARGETS ${target} ${export}
      RUNTIME DESTINATION ${folder} ${component}
      LIBRARY DESTINATION ${folder} ${component} NAMELINK_SKIP)
    list(APPEND built $<TARGET_FILE:${target}>)
    list(APPEND installed ${folder}/$<TARGET_FILE_NAME:${target}>)
  endwhile()
  if(NOT WINNOW_BUNDLE)
    return()
  endif()

  find_program(WINNOW_PATCHELF patchelf REQUIRED)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
    OUTPUT_VARIABLE cxx_runtime OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  install(CODE "
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/BundleAtInstall.cmake]])
    winnow_bundle(BUILT [[${built}]] INSTALLED [[${installed}]] LIBDIR [[${arg_LIBDIR}]]
      RUNPATH [[${arg_RUNPATH}]] CXX_RUNTIME [[${cxx_runtime}]] PATCHELF [[${WINNOW_PATCHELF}]]
      NM [[${CMAKE_NM}]] STRIP [[${CMAKE_STRIP}]])" ${component})
endfunction()
