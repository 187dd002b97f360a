# The server that loads the backend supplies Triton's functions, so they stay undefined here.
find_package(nlohmann_json CONFIG REQUIRED)
winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(triton_winnow MODULE ${sources})
target_include_directories(triton_winnow PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(triton_winnow PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(config.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O0>)
target_link_libraries(triton_winnow PRIVATE winnow nlohmann_json::nlohmann_json
  $<$<BOOL:${WINNOW_HAS_CUDA}>:CUDA::cudart>)

# The prefix is the server's folder of backends. Only an installed backend is sure to load: the
# server has its own protobuf, and often an older libstdc++ than winnow's dependencies need.
winnow_install(COMPONENT triton EXCLUDE_FROM_ALL LIBDIR winnow/lib
  TARGETS triton_winnow winnow winnow winnow/lib)
