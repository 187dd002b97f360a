# winnow_install(COMPONENT name LIBDIR folder TARGETS target folder [target folder]...
#                [EXPORT set] [RUNPATH folders...] [EXCLUDE_FROM_ALL]
#                [COMPILED_IN files...] [LICENSES package=text...])
#
# Installs each target into its folder, and the libraries that they load into LIBDIR/winnow, so
# that the result runs wherever it is moved. RUNPATH adds folders, relative to LIBDIR, to look in.
# The libraries' licences go with them, as do those of the packages that the files in COMPILED_IN
# belong to. LICENSES gives the texts of packages that are not conda's.
function(winnow_install)
  cmake_parse_arguments(PARSE_ARGV 0 arg EXCLUDE_FROM_ALL "COMPONENT;LIBDIR;EXPORT"
    "TARGETS;RUNPATH;COMPILED_IN;LICENSES")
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

  # What libwinnow and the command take from headers.
  foreach(package nlohmann_json CLI11)
    list(APPEND arg_COMPILED_IN ${${package}_DIR}/${package}Config.cmake)
  endforeach()
  if(built MATCHES ":winnow_ort>")
    list(APPEND arg_COMPILED_IN ${WINNOW_ORT_HEADERS}/onnxruntime_c_api.h)
  endif()
  file(GLOB onnx_texts ${WINNOW_ONNX_PACKAGES}/onnx-*.dist-info/licenses/*)
  list(TRANSFORM onnx_texts PREPEND libonnx=)
  # As NVIDIA's installer, its Debian packages and its wheels lay them out. They cover CUB's use too.
  if(WINNOW_HAS_CUDA)
    file(GLOB cuda_texts ${CUDAToolkit_BIN_DIR}/../EULA.txt
      /usr/share/doc/cuda-cudart-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}/copyright
      ${CUDAToolkit_BIN_DIR}/../dist-info/nvidia_cuda_runtime-*/licenses/*
      ${CUDAToolkit_BIN_DIR}/../../../nvidia_cuda_runtime-*.dist-info/licenses/*)
    list(TRANSFORM cuda_texts PREPEND libcudart=)
  endif()
  list(APPEND arg_LICENSES ${onnx_texts} ${cuda_texts})

  find_program(WINNOW_PATCHELF patchelf REQUIRED)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
    OUTPUT_VARIABLE cxx_runtime OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  install(CODE "
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/BundleAtInstall.cmake]])
    winnow_bundle(BUILT [[${built}]] INSTALLED [[${installed}]] LIBDIR [[${arg_LIBDIR}]]
      RUNPATH [[${arg_RUNPATH}]] CXX_RUNTIME [[${cxx_runtime}]] PATCHELF [[${WINNOW_PATCHELF}]]
      COMPILED_IN [[${arg_COMPILED_IN}]] LICENSES [[${arg_LICENSES}]]
      NM [[${CMAKE_NM}]] STRIP [[${CMAKE_STRIP}]])" ${component})
endfunction()
