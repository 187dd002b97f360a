# The component `gpu-bundle`: what a machine with a GPU and no network needs to check winnow.
set(programs winnow_cli winnow_demo winnow_tests gpusim_tests)
add_custom_target(gpu_bundle DEPENDS ${programs})
list(TRANSFORM programs APPEND ";bin")
winnow_install(COMPONENT gpu-bundle EXCLUDE_FROM_ALL LIBDIR lib TARGETS winnow lib ${programs})
install(PROGRAMS scripts/check_gpu.sh DESTINATION . COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
