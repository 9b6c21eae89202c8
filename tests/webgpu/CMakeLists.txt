target_sources(attnjit_tests PRIVATE generator_test.cpp)
add_test(NAME wgsl COMMAND attnjit_tests --test-suite=wgsl)
if(NOT ATTNJIT_WEBGPU OR NOT ATTNJIT_WGPU_INCLUDE_DIR)
  message(NOTICE "The tests of the WebGPU device are left out with its back end.")
  return()
endif()

target_sources(attnjit_tests PRIVATE device_test.cpp)
add_test(NAME webgpu COMMAND attnjit_tests --test-suite=webgpu)
# The software adapter takes seconds to compile each kernel.
add_test(NAME kernels_webgpu COMMAND sh -c [[test -n "$ATTNJIT_FULL" || exit 77; exec "$0" --test-suite=kernels]]
         $<TARGET_FILE:attnjit_tests>)
# A quick run leaves out the kinds' cases that compile `tiled` and `streaming` many times.
add_test(NAME kinds_webgpu
  COMMAND sh -c [[test -n "$ATTNJIT_FULL" && set --; exec "$0" --test-suite=kinds "$@"]] $<TARGET_FILE:attnjit_tests>
          "--test-case-exclude=sparse attention*,entries*,every kind*")
add_test(NAME backward_webgpu
  COMMAND sh -c [[test -n "$ATTNJIT_FULL" && set --; exec "$0" --test-suite=backward,sweeps "$@"]]
          $<TARGET_FILE:attnjit_tests> "--test-case=a row's NaN*,gradients that meet*,in deterministic*")
add_test(NAME weights_webgpu COMMAND attnjit_tests --test-suite=weights)
add_test(NAME batches_webgpu COMMAND attnjit_tests --test-suite=batches)
add_test(NAME numerics_webgpu COMMAND attnjit_tests --test-suite=numerics)
add_test(NAME platforms_webgpu COMMAND attnjit_tests --test-suite=platforms)
add_test(NAME program_webgpu COMMAND attnjit_tests --test-suite=program)
set_tests_properties(webgpu batches_webgpu numerics_webgpu platforms_webgpu program_webgpu kernels_webgpu kinds_webgpu
  backward_webgpu weights_webgpu PROPERTIES ENVIRONMENT ATTNJIT_TEST_DEVICE=webgpu SKIP_RETURN_CODE 77 TIMEOUT 0)
