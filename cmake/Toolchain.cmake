# Compiler settings shared by every target. Sets WINNOW_HAS_CUDA.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# A fused multiply-add rounds once, so it would give other bits than the reference.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-sign-compare;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-ffunction-sections>")
# RUNPATH, unlike RPATH, lets LD_LIBRARY_PATH choose the CUDA runtime.
add_link_options(LINKER:--enable-new-dtags LINKER:--gc-sections)

set(WINNOW_HAS_CUDA OFF)
if(WINNOW_CUDA)
  set(ENV{PATH} "$ENV{PATH}:/usr/local/cuda/bin")
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(WINNOW_CUDA AND CMAKE_CUDA_COMPILER)
  set(WINNOW_HAS_CUDA ON)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 90)
    # A wheel travels. A cubin also serves later cards of its major version, and PTX all later ones.
    if(SKBUILD)
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 100-real 120-real)
    endif()
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  # CMake 3.25.1, which Debian 12 ships, does not know this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit 13 REQUIRED)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
  set(compress "$<OR:$<BOOL:${WINNOW_COMPRESS}>,$<BOOL:$<TARGET_PROPERTY:WINNOW_COMPRESS>>>")
  set(packing "$<IF:${compress},--compress-mode=size,--no-compress>")
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;${packing};--expt-relaxed-constexpr>")
else()
  message(STATUS "winnow: building without CUDA; every node will run on the CPU")
endif()
