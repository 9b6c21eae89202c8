# The suites join the other tests' program, whose helpers they use.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(attnjit_tests PRIVATE ${sources})
if(ATTNJIT_CPU)
  set(arm "${PROJECT_SOURCE_DIR}/tests/emulator/arm")
  target_sources(attnjit_tests PRIVATE "${arm}/backend.cpp" "${arm}/arm_test.cpp")
  set_source_files_properties("${arm}/backend.cpp" TARGET_DIRECTORY attnjit_tests
    PROPERTIES COMPILE_DEFINITIONS "ATTNJIT_ARM_LAUNCHER=\"${arm}/launcher.c\"")
endif()

add_test(NAME random_programs COMMAND attnjit_tests --test-suite=random_programs)

set(on_every_device differential,differential_backward,differential_weights,large_cache,summaries,forked_gpu)

# add_differential_test(NAME VARIABLE=VALUE...)
function(add_differential_test name)
  add_test(NAME differential_${name} COMMAND attnjit_tests --test-suite=${on_every_device})
  set_tests_properties(differential_${name} PROPERTIES ENVIRONMENT "${ARGN}")
endfunction()

if(ATTNJIT_CPU)
  add_differential_test(cpu ATTNJIT_TEST_DEVICE=cpu)
  add_test(NAME differential_arm COMMAND attnjit_tests --test-suite=differential_arm)
  set_tests_properties(differential_arm PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")
endif()
if(TARGET attnjit_cuda_emulator)
  add_dependencies(attnjit_tests attnjit_cuda_emulator)
  foreach(architecture sm_75 sm_80 sm_90a)
    add_differential_test(${architecture} ATTNJIT_TEST_DEVICE=cuda ATTNJIT_EMULATE=${architecture}
      "LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/emulator/cuda")
  endforeach()
endif()
if(COMMAND add_hip_test)
  add_hip_test(differential ${on_every_device} gfx942 QUICK "random cases*,random weights*,a child*")
  add_hip_test(differential ${on_every_device} gfx1100 QUICK "random backward*")
endif()
if(COMMAND add_metal_test)
  add_metal_test(differential_metal attnjit_tests --test-suite=${on_every_device}
    WITH "LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/emulator/metal")
endif()
if(ATTNJIT_WEBGPU AND ATTNJIT_WGPU_INCLUDE_DIR)
  add_differential_test(webgpu ATTNJIT_TEST_DEVICE=webgpu)
endif()
