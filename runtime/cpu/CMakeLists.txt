find_package(TBB REQUIRED GLOBAL)
find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22 /usr/lib/llvm-21)
if(LLVM_VERSION_MAJOR VERSION_LESS 21)
  message(FATAL_ERROR "The CPU back end needs MLIR 21 or 22, but found ${LLVM_VERSION}. Set MLIR_DIR, or ATTNJIT_CPU=OFF.")
endif()

# The binary cache is keyed by this digest, so that a change to the pipeline never meets a stale kernel.
set(plugin_sources plugin/lowering.cpp plugin/plugin.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${plugin_sources})
foreach(source IN LISTS plugin_sources)
  file(READ ${source} text)
  string(SHA1 plugin_digest "${plugin_digest}${text}")
endforeach()
set_source_files_properties(plugin/plugin.cpp PROPERTIES COMPILE_DEFINITIONS ATTNJIT_PLUGIN_DIGEST="${plugin_digest}")

add_library(attnjit-cpu MODULE ${plugin_sources})
set_target_properties(attnjit-cpu PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(attnjit-cpu PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(attnjit-cpu SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# These two files only call into LLVM, and optimising its headers doubles their compile time.
target_compile_options(attnjit-cpu PRIVATE -O0)
target_link_libraries(attnjit-cpu PRIVATE attnjit_warnings)
if(TARGET MLIR AND TARGET LLVM)
  target_link_libraries(attnjit-cpu PRIVATE MLIR LLVM)
else()
  llvm_map_components_to_libnames(llvm_libraries OrcJIT Passes X86 AArch64)
  target_link_libraries(attnjit-cpu PRIVATE
    MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRLLVMToLLVMIRTranslation
    MLIRMathToLLVM MLIRMathTransforms MLIRParser MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVM
    $<IF:$<BOOL:${LLVM_LINK_LLVM_DYLIB}>,LLVM,${llvm_libraries}>)
endif()

# The linker takes what it needs from LLVM's static libraries, so that compiled kernels run where LLVM is absent.
add_library(attnjit-cpu-linker MODULE plugin/linker.cpp)
set_target_properties(attnjit-cpu-linker PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(attnjit-cpu-linker PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(attnjit-cpu-linker SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_options(attnjit-cpu-linker PRIVATE -O0)
target_link_libraries(attnjit-cpu-linker PRIVATE attnjit_warnings LLVMOrcJIT)
if(NOT APPLE)
  target_link_options(attnjit-cpu-linker PRIVATE LINKER:--exclude-libs,ALL,--gc-sections,--as-needed,--strip-all)
endif()

target_sources(attnjit_runtime PRIVATE backend.cpp eviction.cpp host.cpp)
target_link_libraries(attnjit_runtime PRIVATE TBB::tbb)
target_compile_definitions(attnjit_runtime PUBLIC ATTNJIT_WITH_CPU)
set_source_files_properties(backend.cpp TARGET_DIRECTORY attnjit_runtime PROPERTIES COMPILE_DEFINITIONS
  "ATTNJIT_PLUGIN_NAME=\"$<TARGET_FILE_NAME:attnjit-cpu>\";ATTNJIT_LINKER_NAME=\"$<TARGET_FILE_NAME:attnjit-cpu-linker>\"")
add_dependencies(attnjit_runtime attnjit-cpu attnjit-cpu-linker)
