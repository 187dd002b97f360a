# The build type Sanitize, which instruments the host code outside .cu files. See docs/testing.md.
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
if(WINNOW_FUZZ)
  list(APPEND sanitizers -fsanitize=fuzzer-no-link)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitizers}>")
add_link_options(${sanitizers})
# The two NDEBUGs keep Abseil's hash tables as the uninstrumented libprotobuf lays them out.
set(CMAKE_CXX_FLAGS_SANITIZE "-g1 -DNDEBUG -DNDEBUG_SANITIZER -D_GLIBCXX_ASSERTIONS")
set(CMAKE_CUDA_FLAGS_SANITIZE "${CMAKE_CUDA_FLAGS_RELEASE}")
