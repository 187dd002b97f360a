find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

winnow_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_executable(winnow_cli ${sources})
set_target_properties(winnow_cli PROPERTIES OUTPUT_NAME winnow)
target_include_directories(winnow_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(winnow_cli PRIVATE winnow CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt)
winnow_precompile(winnow_cli fmt/ranges.h nlohmann/json.hpp winnow/session.h)
# Its time goes to the library, while CLI11 and the JSON headers are slow to optimise.
target_compile_options(winnow_cli PRIVATE -O0)
