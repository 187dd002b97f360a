# The component `gpu-bundle`: what a machine with a GPU and no network needs to check and time winnow.
set(programs winnow_cli winnow_demo winnow_tests gpusim_tests winnow_benchmarks)
set(libraries winnow winnow_harness winnow_cub_peer)
add_custom_target(gpu_bundle DEPENDS ${programs} ${libraries})
list(TRANSFORM programs APPEND ";bin")
list(TRANSFORM libraries APPEND ";lib")
set(component COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
winnow_install(${component} LIBDIR lib TARGETS ${libraries} ${programs})
install(PROGRAMS scripts/check_gpu.sh DESTINATION . ${component})
install(DIRECTORY benchmarks/driver DESTINATION benchmarks ${component}
  PATTERN __pycache__ EXCLUDE)
install(FILES benchmarks/run.py benchmarks/workloads.txt benchmarks/sweeps.txt benchmarks/scaling.txt
  DESTINATION benchmarks ${component})
