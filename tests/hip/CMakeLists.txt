if(NOT ATTNJIT_HIP)
  message(NOTICE "The HIP tests are left out: they need ATTNJIT_HIP.")
  return()
endif()
# The suites join the other tests' program, whose helpers they use.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
target_sources(attnjit_tests PRIVATE ${sources})

# add_hiprtc_test(NAME SUITES QUICK_CASES [VARIABLE=VALUE...])
function(add_hiprtc_test name suites quick_cases)
  add_test(NAME ${name} COMMAND sh -c [[
    test -n "$ATTNJIT_HIPRTC" || { echo "It needs hiprtc, which ./dev rocm installs."; exit 77; }
    exec "$0" --test-suite="$1" --test-case="${ATTNJIT_FULL:+*,}$2"]] $<TARGET_FILE:attnjit_tests> ${suites} ${quick_cases})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${ARGN}")
endfunction()
add_hiprtc_test(hiprtc hiprtc *)

if(NOT ATTNJIT_CPU OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(NOTICE "The HIP emulator is left out: it needs the CPU back end's LLVM, on x86-64.")
  return()
endif()
add_subdirectory(../emulator/hip ../emulator/hip)
add_dependencies(attnjit_tests attnjit_hip_emulator)

# add_hip_test(NAME SUITES ARCHITECTURE... [QUICK CASES])
# Most of the time goes into hiprtc, so a quick run takes only the named cases.
function(add_hip_test name suites)
  cmake_parse_arguments(PARSE_ARGV 2 test "" QUICK "")
  if(NOT test_QUICK)
    set(test_QUICK *)
  endif()
  foreach(architecture IN LISTS test_UNPARSED_ARGUMENTS)
    add_hiprtc_test(${name}_${architecture} ${suites} ${test_QUICK} ATTNJIT_TEST_DEVICE=hip
      ATTNJIT_EMULATE=${architecture} "LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/emulator/hip")
  endforeach()
endfunction()
add_hip_test(matrix matrix gfx90a gfx942 gfx1100 gfx1201)
add_hip_test(kernels kernels gfx1100 QUICK "layouts,rows outside*,hostile*,empty*,a gap*")
add_hip_test(kinds kinds gfx942)
add_hip_test(batches batches gfx1201 QUICK "a sequence has*")
add_hip_test(numerics numerics gfx90a)
add_hip_test(backward backward,sweeps,weights gfx942 QUICK "gradients that meet*,in deterministic*,max_scores*")
add_hip_test(driver driver,program,platforms gfx1100)
add_hip_test(emulator hip_emulator gfx942 gfx1100)
