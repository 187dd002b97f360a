# cuDNN 9 is no part of the CUDA Toolkit. The build takes only its headers, and the library loads on
# first use. Sets WINNOW_HAS_CUDNN; without it, convolutions run on the CPU.
set(WINNOW_HAS_CUDNN OFF)
if(NOT WINNOW_HAS_CUDA)
  return()
endif()
find_path(WINNOW_CUDNN_INCLUDE_DIR cudnn_cnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(WINNOW_CUDNN_LIBRARY libcudnn.so.9 HINTS ${WINNOW_CUDNN_INCLUDE_DIR}/../lib)
if(WINNOW_CUDNN_INCLUDE_DIR)
  set(WINNOW_HAS_CUDNN ON)
else()
  message(STATUS "winnow: building without cuDNN; convolutions will run on the CPU")
endif()
