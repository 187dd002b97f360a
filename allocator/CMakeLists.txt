winnow_layer(allocator USES winnow_core)
if(WINNOW_HAS_CUDA)
  target_link_libraries(winnow_allocator PUBLIC CUDA::cudart)
endif()
