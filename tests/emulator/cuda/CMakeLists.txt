# A stand-in CUDA driver that interprets PTX. See docs/cuda-emulator.md.
file(GLOB emulator_sources CONFIGURE_DEPENDS ptx/*.cpp machine/*.cpp instructions/*.cpp driver/*.cpp)
add_library(attnjit_cuda_emulator SHARED ${emulator_sources})
target_include_directories(attnjit_cuda_emulator PRIVATE .)
target_include_directories(attnjit_cuda_emulator SYSTEM PUBLIC "${ATTNJIT_CUDA_INCLUDE_DIR}")
target_link_libraries(attnjit_cuda_emulator PRIVATE attnjit_warnings)
set_target_properties(attnjit_cuda_emulator PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/emulator/cuda"
  CXX_VISIBILITY_PRESET hidden
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/driver/exports.map")
target_link_options(attnjit_cuda_emulator PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver/exports.map")

# Optimised in every build type, since whole test suites run on it. A register is read as whichever type an
# instruction names, and only fma may fuse.
target_compile_options(attnjit_cuda_emulator PRIVATE
  -O2 -ftree-vectorize -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math)
# The products of wgmma are exact in f32, so fusing them changes only the speed.
set_source_files_properties(instructions/warpgroup_product.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !(__builtin_cpu_supports(\"avx2\") && __builtin_cpu_supports(\"fma\")); }"
  ATTNJIT_HOST_HAS_AVX2)
if(ATTNJIT_HOST_HAS_AVX2)
  target_compile_options(attnjit_cuda_emulator PRIVATE -march=x86-64-v3)
endif()

file(GLOB emulator_tests CONFIGURE_DEPENDS tests/*.cpp)
add_executable(cuda_emulator_tests ${emulator_tests})
target_compile_options(cuda_emulator_tests PRIVATE -O0)
target_link_libraries(cuda_emulator_tests PRIVATE
  attnjit_cuda_emulator attnjit_warnings doctest::doctest "${ATTNJIT_NVRTC_LIBRARY}" ${CMAKE_DL_LIBS})
add_test(NAME cuda_emulator COMMAND cuda_emulator_tests)
# A real driver on the library path must not take the stand-in's place.
set_tests_properties(cuda_emulator PROPERTIES
  ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_BINARY_DIR}/emulator/cuda")
