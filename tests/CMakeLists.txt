find_package(doctest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(attnjit_tests ${sources})
target_link_libraries(attnjit_tests PRIVATE attnjit_tuner attnjit_warnings doctest::doctest)
target_compile_options(attnjit_tests PRIVATE -O0)  # The time goes into the library, and into compiling these.

set(suites language elements analysis)
if(ATTNJIT_CPU)
  list(APPEND suites kernels api cpu)
endif()
foreach(suite IN LISTS suites)
  add_test(NAME ${suite} COMMAND attnjit_tests --test-suite=${suite})
endforeach()

if(ATTNJIT_CUDA_INCLUDE_DIR AND ATTNJIT_NVRTC_LIBRARY)
  add_subdirectory(emulator/cuda)
endif()

add_subdirectory(tuning)
