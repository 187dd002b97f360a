# The name is what tells winnow that another provider has the streams.
add_library(onnxruntime_providers_cuda_stand_in MODULE stand_in_policy.cc)
target_link_libraries(onnxruntime_providers_cuda_stand_in PRIVATE winnow_ort_objects)
