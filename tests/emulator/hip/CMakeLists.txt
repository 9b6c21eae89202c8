# A stand-in HIP runtime that executes LLVM IR. See docs/hip.md.
file(GLOB emulator_sources CONFIGURE_DEPENDS *.cpp)
add_library(attnjit_hip_emulator SHARED ${emulator_sources})
target_include_directories(attnjit_hip_emulator SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
# Its LLVM is static and hidden, since hiprtc brings another.
llvm_map_components_to_libnames(llvm_libraries OrcJIT IRReader X86CodeGen X86Desc X86Info)
target_link_libraries(attnjit_hip_emulator PRIVATE attnjit_emulated_block attnjit_warnings ${llvm_libraries})
target_link_options(attnjit_hip_emulator PRIVATE LINKER:--no-undefined,--strip-all)
attnjit_export_only(attnjit_hip_emulator "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(attnjit_hip_emulator PROPERTIES
  OUTPUT_NAME amdhip64
  SOVERSION 7
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/emulator/hip")
# Only these two are hot, and optimising LLVM's headers doubles their compile time.
target_compile_options(attnjit_hip_emulator PRIVATE -O0)
set_source_files_properties(instructions.cpp machine.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-march=x86-64-v3;-ffp-contract=off;-fno-semantic-interposition;-fno-sanitize=all")
