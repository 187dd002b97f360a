find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(re2 CONFIG REQUIRED GLOBAL)
find_package(utf8proc CONFIG REQUIRED GLOBAL)

winnow_layer(cpu_kernels USES winnow_core)
target_link_libraries(winnow_cpu_kernels PRIVATE hwy::hwy re2::re2 utf8proc::utf8proc)
# Highway compiles each kernel once for each target: here AVX-512, AVX2 and the baseline.
target_compile_definitions(winnow_cpu_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
