# libFuzzer targets; see docs/testing.md. Other builds only define their objects, for clang-tidy.
function(winnow_fuzzer name)
  if(WINNOW_FUZZ)
    add_executable(${name} ${ARGN})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  endif()
  target_link_libraries(${name} PRIVATE winnow_backend onnx)
endfunction()

winnow_fuzzer(fuzz_files files_fuzzer.cc)
winnow_fuzzer(fuzz_models models_fuzzer.cc model_mutator.cc)
