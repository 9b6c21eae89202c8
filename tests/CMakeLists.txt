find_package(doctest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(attnjit_tests ${sources})
target_link_libraries(attnjit_tests PRIVATE attnjit_tuner attnjit_warnings doctest::doctest)
target_compile_options(attnjit_tests PRIVATE -O0)  # The time goes into the library, and into compiling these.

set(suites language elements analysis)
if(ATTNJIT_CPU)
  list(APPEND suites kernels kinds api cpu)
endif()
foreach(suite IN LISTS suites)
  add_test(NAME ${suite} COMMAND attnjit_tests --test-suite=${suite})
endforeach()

find_path(ATTNJIT_CUDA_INCLUDE_DIR nvrtc.h PATH_SUFFIXES "targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include")
find_library(ATTNJIT_NVRTC_LIBRARY nvrtc)
if(ATTNJIT_CUDA AND ATTNJIT_CUDA_INCLUDE_DIR AND ATTNJIT_NVRTC_LIBRARY)
  add_subdirectory(emulator/cuda)
  set_source_files_properties(cuda_test.cpp PROPERTIES COMPILE_DEFINITIONS ATTNJIT_TEST_CUDA)
  add_test(NAME nvrtc COMMAND attnjit_tests --test-suite=nvrtc)

  function(add_emulated_test suite architecture schedule)
    add_test(NAME ${suite}_${architecture} COMMAND attnjit_tests --test-suite=${suite})
    set(variables ATTNJIT_TEST_DEVICE=cuda ATTNJIT_EMULATE=${architecture} ATTNJIT_EMULATE_SCHEDULE=${schedule})
    set_tests_properties(${suite}_${architecture} PROPERTIES
      ENVIRONMENT "${variables};LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/emulator/cuda")
  endfunction()
  add_emulated_test(kernels sm_80 3)
  add_emulated_test(cuda sm_80 0)
  add_emulated_test(cuda sm_75 1)
else()
  message(NOTICE "The CUDA tests are left out: they need ATTNJIT_CUDA, NVRTC and its headers.")
endif()

add_subdirectory(tuning)
