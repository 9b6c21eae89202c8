# Only the headers: the library is loaded on first use.
find_path(ATTNJIT_WGPU_INCLUDE_DIR wgpu.h PATH_SUFFIXES webgpu)
if(NOT ATTNJIT_WGPU_INCLUDE_DIR)
  message(NOTICE "The WebGPU back end is left out: it needs wgpu-native's headers. WGSL can still be emitted.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(attnjit_runtime PRIVATE ${sources})
target_include_directories(attnjit_runtime SYSTEM PUBLIC "${ATTNJIT_WGPU_INCLUDE_DIR}")
set_property(SOURCE ../device.cpp TARGET_DIRECTORY attnjit_runtime
  APPEND PROPERTY COMPILE_DEFINITIONS ATTNJIT_WITH_WEBGPU)
