# Only the headers: the plugin calls whichever ONNX Runtime loads it.
find_path(WINNOW_ORT_HEADERS onnxruntime_ep_c_api.h REQUIRED
  PATH_SUFFIXES onnxruntime/core/session onnxruntime)

# Everything but the policy, which the tests swap to make a second provider.
winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
list(FILTER sources EXCLUDE REGEX "/policy\\.cc$")
add_library(winnow_ort_objects OBJECT ${sources})
target_include_directories(winnow_ort_objects PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(winnow_ort_objects SYSTEM PUBLIC ${WINNOW_ORT_HEADERS})
target_compile_options(winnow_ort_objects PUBLIC $<$<CONFIG:Release>:-O1>)
target_link_libraries(winnow_ort_objects PUBLIC winnow fmt::fmt
  $<$<BOOL:${WINNOW_HAS_CUDA}>:CUDA::cudart>)
target_link_options(winnow_ort_objects INTERFACE LINKER:--no-undefined)
set_target_properties(winnow_ort_objects PROPERTIES OPTIMIZE_DEPENDENCIES ON)
winnow_precompile(winnow_ort_objects fmt/format.h)

add_library(winnow_ort MODULE policy.cc)
target_link_libraries(winnow_ort PRIVATE winnow_ort_objects)
