# gpusim: a PTX interpreter behind stand-in CUDA libraries. See docs/gpusim.md.
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})

add_library(gpusim_device OBJECT
  report.cc
  checks/shared_races.cc checks/unwritten.cc
  device/block.cc device/compact_slots.cc device/decoder.cc device/grid.cc device/memory.cc
  device/module.cc device/special_registers.cc device/warp.cc device/warp_access.cc
  ops/bits.cc ops/collective.cc ops/compare.cc ops/control.cc ops/convert.cc ops/float.cc
  ops/float_steps.cc ops/integer.cc ops/memory.cc
  ptx/fatbin.cc ptx/parser.cc)
# The interpreter's speed is that of its 32-lane loops, which need AVX2's per-lane shifts.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(gpusim_device PRIVATE -march=x86-64-v3)
endif()
target_compile_options(gpusim_device PRIVATE -ftree-vectorize -fno-trapping-math)

# A library with the name and symbol version of CUDA's own. Each function that the real one exports
# gets a weak definition that reports it as not modelled.
function(add_stand_in name)
  set(soname lib${name}.so.13)
  get_target_property(real CUDA::${name} IMPORTED_LOCATION)
  execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${real}
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " T _*cu[A-Za-z0-9_]+" functions "${symbols}")
  list(TRANSFORM functions REPLACE " T (.+)" "MISSING(\\1)")
  list(JOIN functions "\n" functions)
  configure_file(missing.cc.in ${name}_missing.cc @ONLY)
  file(CONFIGURE OUTPUT ${name}.map CONTENT "${soname} { global: cu*; __cu*; gpusim*; local: *; };\n")

  add_library(gpusim_${name} SHARED ${ARGN} ${CMAKE_CURRENT_BINARY_DIR}/${name}_missing.cc)
  target_link_options(gpusim_${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map,-Bsymbolic,-z,defs,-z,nodelete)
  set_target_properties(gpusim_${name} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.13 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpusim)
  add_dependencies(gpusim gpusim_${name})
endfunction()

add_executable(gpusim launcher.cc)

add_stand_in(cudart
  checks/host_access.cc checks/stream_order.cc
  runtime/allocations.cc runtime/api.cc runtime/copies.cc runtime/device.cc runtime/graphs.cc
  runtime/kernels.cc runtime/per_thread.cc runtime/streams.cc)
target_link_libraries(gpusim_cudart PRIVATE gpusim_device)
