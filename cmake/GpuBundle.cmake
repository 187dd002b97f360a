# The component `gpu-bundle`: what a machine with a GPU and no network needs to check and time winnow.
# It is laid out as a build is, beside the parts of the source that it runs.
set(programs winnow_cli winnow_demo winnow_tests winnow_stress gpusim_tests winnow_benchmarks)
set(libraries winnow winnow_ort winnow_harness winnow_hollow_cuda winnow_cub_peer)
add_custom_target(gpu_bundle DEPENDS ${programs} ${libraries} ${WINNOW_BUNDLED_EXTENSION})
list(TRANSFORM programs APPEND ";bin")
list(TRANSFORM libraries APPEND ";lib")
set(component COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
winnow_install(${component} LIBDIR lib
  TARGETS ${libraries} ${programs} ${WINNOW_BUNDLED_EXTENSION} python/winnow)
install(PROGRAMS scripts/check_gpu.sh DESTINATION . ${component})

set(sources ${component} FILES_MATCHING PATTERN __pycache__ EXCLUDE PATTERN harness EXCLUDE)
install(DIRECTORY benchmarks DESTINATION . ${sources}
  PATTERN *.py PATTERN *.txt PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY python/winnow DESTINATION python ${sources} PATTERN *.py)
install(DIRECTORY tests/support tests/python tests/integrations DESTINATION tests ${sources}
  PATTERN *.py PATTERN test_*.py EXCLUDE)
install(FILES examples/tail.onnxtxt DESTINATION examples ${component})
install(CODE [[
  foreach(folder bin lib)
    file(CREATE_LINK ../../${folder} $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/python/winnow/${folder} SYMBOLIC)
  endforeach()]] ${component})
