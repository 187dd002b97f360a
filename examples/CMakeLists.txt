add_executable(winnow_demo demo/demo.cc demo/scene.cc)
target_link_libraries(winnow_demo PRIVATE winnow fmt::fmt)
