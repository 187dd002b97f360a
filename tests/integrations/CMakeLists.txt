if(WINNOW_ORT)
  # The name is what tells winnow that another provider has the streams.
  add_library(onnxruntime_providers_cuda_stand_in MODULE stand_in_policy.cc)
  target_link_libraries(onnxruntime_providers_cuda_stand_in PRIVATE winnow_ort_objects)
endif()

if(WINNOW_TRITON)
  add_library(triton_device_tensors MODULE triton_device_tensors.cc)
  set_target_properties(triton_device_tensors PROPERTIES CXX_VISIBILITY_PRESET default)
  target_include_directories(triton_device_tensors PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(triton_device_tensors PRIVATE CUDA::cudart)
endif()
