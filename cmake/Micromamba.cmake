# Installs environment.yml into the build tree, for builds that the Makefile does not drive.
set(environment ${PROJECT_BINARY_DIR}/environment)
set(specification ${PROJECT_BINARY_DIR}/environment.yml)
file(READ ${PROJECT_SOURCE_DIR}/environment.yml packages)
if(NOT WINNOW_TESTS)
  # Of those, ONNX stays, since its sources are compiled.
  string(REGEX REPLACE " *# The rest is only for the tests.*(  - pip:\n).*(      - onnx==[^\n]*\n).*"
    "\\1\\2" packages "${packages}")
endif()
file(CONFIGURE OUTPUT ${specification} CONTENT "${packages}" @ONLY)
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

# Of cuDNN, a build needs only the headers.
set(cudnn_headers ${PROJECT_BINARY_DIR}/cudnn)
if(WINNOW_CUDA AND NOT EXISTS ${cudnn_headers}/include/cudnn.h)
  execute_process(COMMAND ${WINNOW_MICROMAMBA_PROGRAM} create --yes --quiet --no-deps
    --prefix ${cudnn_headers} --channel conda-forge libcudnn-dev=9 cuda-version=13
    COMMAND_ERROR_IS_FATAL ANY)
endif()
list(APPEND CMAKE_PREFIX_PATH ${cudnn_headers})
