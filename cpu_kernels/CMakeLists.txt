find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(re2 CONFIG REQUIRED GLOBAL)
find_package(utf8proc CONFIG REQUIRED GLOBAL)

winnow_layer(cpu_kernels USES winnow_core)
target_link_libraries(winnow_cpu_kernels PRIVATE hwy::hwy re2::re2 utf8proc::utf8proc)
winnow_precompile(winnow_cpu_kernels core/cpu_context.h core/dispatch.h core/elements.h
  core/errors.h)
# Highway compiles each kernel once for each target: here AVX-512, AVX2 and the baseline.
target_compile_definitions(winnow_cpu_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")

option(WINNOW_IMAGES "Build ImageDecoder, which links five image libraries" ON)
if(WINNOW_IMAGES)
  foreach(library turbojpeg png webpdecoder tiff openjp2)
    find_library(WINNOW_LIBRARY_${library} ${library} REQUIRED)
    target_link_libraries(winnow_cpu_kernels PRIVATE ${WINNOW_LIBRARY_${library}})
  endforeach()
  find_path(WINNOW_OPENJPEG_HEADERS openjpeg.h PATH_SUFFIXES openjpeg-2.5 REQUIRED)
  set_source_files_properties(image/compressed.cc PROPERTIES
    INCLUDE_DIRECTORIES ${WINNOW_OPENJPEG_HEADERS})
  set(left_out image/decode_disabled.cc)
else()
  set(left_out image/bmp.cc image/compressed.cc image/decode.cc image/pnm.cc)
endif()
set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)

# Highway has each of these include itself again, and their time goes to optimising.
file(GLOB tuned_files tuned/*.cc)
set_source_files_properties(${tuned_files} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# Its loops are plain C++, which g++ vectorises only if comparisons of floats cannot trap.
set_property(SOURCE tuned/sample.cc APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)
# These leave it to the compiler to vectorise loops, or to hoist branches out of them.
set_source_files_properties(tuned/attention.cc tuned/row_run.cc tuned/scatter_rows.cc PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")

if(WINNOW_ONEDNN)
  find_package(dnnl 3.13 CONFIG REQUIRED GLOBAL)
  target_link_libraries(winnow_cpu_kernels PRIVATE DNNL::dnnl)
  set_source_files_properties(tuned/no_onednn.cc PROPERTIES HEADER_FILE_ONLY ON)
else()
  file(GLOB onednn_files tuned/onednn_*.cc)
  set_source_files_properties(${onednn_files} PROPERTIES HEADER_FILE_ONLY ON)
endif()

# AddressSanitizer's frames would misalign the AVX-512 vectors that clang passes on the stack.
file(GLOB tuned_files tuned/*.cc)
set_property(SOURCE ${tuned_files} APPEND PROPERTY COMPILE_OPTIONS
  "$<$<AND:$<CONFIG:Sanitize>,$<CXX_COMPILER_ID:Clang>>:-mllvm=-asan-realign-stack=64>")
