find_package(GTest CONFIG REQUIRED)

if(WINNOW_HAS_CUDA AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/gpusim)
  add_subdirectory(gpusim)
endif()
