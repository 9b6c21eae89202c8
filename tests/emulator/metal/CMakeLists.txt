# A stand-in for Apple's frameworks that runs kernels on the CPU. See docs/metal.md.
file(GLOB emulator_sources CONFIGURE_DEPENDS compiler/*.cpp machine/*.cpp framework/*.cpp)
add_library(attnjit_metal_emulator SHARED ${emulator_sources})
target_include_directories(attnjit_metal_emulator PRIVATE .)
target_link_libraries(attnjit_metal_emulator PRIVATE attnjit_emulated_block attnjit_warnings)
target_link_options(attnjit_metal_emulator PRIVATE LINKER:--exclude-libs,ALL,-Bsymbolic)
set_target_properties(attnjit_metal_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/emulator/metal")
set_source_files_properties(compiler/module.cpp PROPERTIES COMPILE_DEFINITIONS
  "ATTNJIT_CLANG=\"${ATTNJIT_CLANG}\";ATTNJIT_STAND_IN=\"${CMAKE_CURRENT_SOURCE_DIR}/include\"")
# Only the machine is hot. Sanitizers cannot follow its fibers.
file(GLOB machine_sources machine/*.cpp)
target_compile_options(attnjit_metal_emulator PRIVATE -O0)
set_source_files_properties(${machine_sources} PROPERTIES COMPILE_OPTIONS "-O2;-fno-semantic-interposition;-fno-sanitize=all")
set_source_files_properties(compiler/rewrite.cpp compiler/lint.cpp PROPERTIES COMPILE_OPTIONS -O1)

set(sdk "${CMAKE_CURRENT_BINARY_DIR}/sdk")
foreach(header objc/runtime.h objc/message.h CoreFoundation/CoreFoundation.h IOSurface/IOSurfaceRef.h dispatch/dispatch.h
    mach/mach.h TargetConditionals.h)
  file(CONFIGURE OUTPUT "${sdk}/${header}" CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/sdk/system.h\"\n")
endforeach()

# metal_cpp_sources(TARGET SOURCE...) adds sources that include metal-cpp, whose blocks only clang compiles.
function(metal_cpp_sources target)
  set(folders "$<TARGET_PROPERTY:attnjit_support,INTERFACE_INCLUDE_DIRECTORIES>")
  foreach(source IN LISTS ARGN)
    cmake_path(GET source STEM name)
    set(object "${CMAKE_CURRENT_BINARY_DIR}/${target}-${name}.o")
    add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d" COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${ATTNJIT_CLANG}" -std=c++20 -fblocks -fPIC
        "$<TARGET_PROPERTY:attnjit_warnings,INTERFACE_COMPILE_OPTIONS>" "-I$<JOIN:${folders},;-I>"
        -isystem "${ATTNJIT_METAL_CPP}" -isystem "${CMAKE_BINARY_DIR}/tests/emulator/metal/sdk"
        -MD -MF "${object}.d" -c "${source}" -o "${object}")
    target_sources(${target} PRIVATE "${object}")
  endforeach()
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE attnjit_metal_emulator)
endfunction()

# The plug-in that a Mac runs, unchanged.
add_library(attnjit-metal MODULE "${PROJECT_SOURCE_DIR}/runtime/backend/side_stream.cpp")
file(GLOB plugin_sources "${PROJECT_SOURCE_DIR}/runtime/metal/plugin/*.cpp")
metal_cpp_sources(attnjit-metal ${plugin_sources})
target_link_libraries(attnjit-metal PRIVATE attnjit_generator)
set_target_properties(attnjit-metal PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/emulator/metal")
