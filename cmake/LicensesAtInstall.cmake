# The part of winnow_install that gathers the licences of what it installs beside winnow's own code.

# Sets `environment` to the conda environment that holds `file`, or to nothing.
function(winnow_find_conda_environment file)
  cmake_path(GET file PARENT_PATH environment)
  while(environment AND NOT IS_DIRECTORY ${environment}/conda-meta)
    string(REGEX REPLACE "/[^/]*$" "" environment ${environment})
  endwhile()
  return(PROPAGATE environment)
endfunction()

# Sets `package`, `license` and `texts` from conda's record of an installed package.
function(winnow_read_conda_license environment record)
  string(JSON package GET "${record}" name)
  string(JSON license ERROR_VARIABLE unstated GET "${record}" license)
  string(JSON unpacked ERROR_VARIABLE unstated GET "${record}" extracted_package_dir)
  file(GLOB texts ${unpacked}/info/licenses/*)
  string(REGEX MATCHALL "share/licenses/[^\"]+" installed "${record}")
  list(TRANSFORM installed PREPEND ${environment}/)
  list(APPEND texts ${installed})
  # GCC's runtime libraries come with their exception, but without the licence that it amends.
  if(license MATCHES "^GPL-3" AND EXISTS /usr/share/common-licenses/GPL-3)
    list(APPEND texts /usr/share/common-licenses/GPL-3)
  endif()
  list(REMOVE_DUPLICATES texts)
  return(PROPAGATE package license texts)
endfunction()

# Copies to FOLDER/PACKAGE the licence of each of FILES, and lists them in FOLDER/README. KNOWN holds
# PACKAGE=TEXT for what no conda environment has, which covers the library PACKAGE.so.
function(winnow_gather_licenses)
  cmake_parse_arguments(arg "" "FOLDER" "FILES;KNOWN" ${ARGV})
  set(lines "")
  foreach(known IN LISTS arg_KNOWN)
    string(REGEX MATCH "^([^=]+)=(.+)$" known "${known}")
    set(package ${CMAKE_MATCH_1})
    file(INSTALL ${CMAKE_MATCH_2} DESTINATION ${arg_FOLDER}/${package} MESSAGE_NEVER)
    list(APPEND lines "${package}\n")
    list(FILTER arg_FILES EXCLUDE REGEX "/${package}\\.so[^/]*$")
  endforeach()

  set(copied "")  # The records of those packages. Abseil alone is most of the files.
  foreach(file IN LISTS arg_FILES)
    file(REAL_PATH ${file} file)
    winnow_find_conda_environment(${file})
    set(texts "")
    if(environment)
      cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${environment} OUTPUT_VARIABLE entry)
      string(FIND "${copied}" "\"${entry}\"" position)
      if(position GREATER -1)
        continue()
      endif()
      execute_process(COMMAND grep -rlF "\"${entry}\"" ${environment}/conda-meta --include=*.json
        OUTPUT_VARIABLE records)
      if(records MATCHES "^[^\n]+")
        file(READ ${CMAKE_MATCH_0} record)
        winnow_read_conda_license(${environment} "${record}")
      endif()
    endif()
    if(texts)
      file(INSTALL ${texts} DESTINATION ${arg_FOLDER}/${package} MESSAGE_NEVER FOLLOW_SYMLINK_CHAIN)
      string(APPEND copied "${record}")
      list(APPEND lines "${package}: ${license}\n")
    else()
      message(WARNING "No licence was found for ${file}. Add it before you pass the package on.")
      cmake_path(GET file FILENAME name)
      list(APPEND lines "${name}: not found\n")
    endif()
  endforeach()

  list(REMOVE_DUPLICATES lines)
  list(SORT lines)
  file(WRITE $ENV{DESTDIR}${arg_FOLDER}/README
    "These come with winnow, or are compiled into it. Each has a folder with its licence.\n\n"
    ${lines})
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${arg_FOLDER}/README)
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
