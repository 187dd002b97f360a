add_executable(winnow_demo demo/demo.cc demo/picture.cc demo/scene.cc)
target_link_libraries(winnow_demo PRIVATE winnow fmt::fmt)

enable_language(C)
add_executable(example_minimal minimal.cc)
add_executable(example_minimal_c minimal.c)
set(examples example_minimal example_minimal_c example_server)
if(WINNOW_HAS_CUDA)
  add_executable(example_pipeline pipeline.cu)
  add_executable(example_custom_op custom_op.cu)
  list(APPEND examples example_pipeline example_custom_op)
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
# httplib's own package file would also compile in TLS.
find_path(WINNOW_HTTPLIB_HEADERS httplib.h REQUIRED)
add_executable(example_server
  server/json_outline.cc server/main.cc server/protocol.cc server/server.cc)
target_include_directories(example_server SYSTEM PRIVATE ${WINNOW_HTTPLIB_HEADERS})
target_link_libraries(example_server PRIVATE
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json prometheus-cpp::core Threads::Threads)
# These libraries' headers are slow to optimise. A server of your own should have -O2.
target_compile_options(example_server PRIVATE -O0)

foreach(example IN LISTS examples)
  target_link_libraries(${example} PRIVATE winnow::winnow)
endforeach()
