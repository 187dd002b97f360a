winnow_layer(backend USES winnow_graph winnow_allocator winnow_cpu_kernels winnow_cuda_kernels)

# Each ops/NAME.cc defines register_NAME; the registry includes this list of them.
file(GLOB op_files CONFIGURE_DEPENDS ops/*.cc)
list(TRANSFORM op_files REPLACE "^.*/([^/]+)\\.cc$" "WINNOW_OP_FAMILY(\\1)\n" OUTPUT_VARIABLE families)
string(JOIN "" families ${families})
file(CONFIGURE OUTPUT op_families.inc CONTENT "${families}")
set_source_files_properties(registry.cc PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# Definitions only check arguments; their kernels do the work.
set_source_files_properties(${op_files} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
