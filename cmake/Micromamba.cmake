# Installs environment.yml into the build tree, for builds that the Makefile does not drive.
set(environment ${PROJECT_BINARY_DIR}/environment)
set(specification ${PROJECT_SOURCE_DIR}/environment.yml)
if(${specification} IS_NEWER_THAN ${environment}/.installed)
  find_program(WINNOW_MICROMAMBA_PROGRAM micromamba)
  if(NOT WINNOW_MICROMAMBA_PROGRAM)
    message(FATAL_ERROR "winnow gets its C++ dependencies with micromamba, which is not on PATH. "
      "Install it, or set CMAKE_PREFIX_PATH to a folder that holds what environment.yml lists.")
  endif()
  message(STATUS "winnow: installing dependencies into ${environment}")
  execute_process(COMMAND ${WINNOW_MICROMAMBA_PROGRAM} create --yes --quiet --prefix ${environment}
    --file ${specification} COMMAND_ERROR_IS_FATAL ANY)
  file(TOUCH ${environment}/.installed)
endif()
list(APPEND CMAKE_PREFIX_PATH ${environment})
