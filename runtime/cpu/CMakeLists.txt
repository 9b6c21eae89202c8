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
attnjit_export_only(attnjit-cpu "${PROJECT_SOURCE_DIR}/cmake/module.map")
if(TARGET MLIR AND TARGET LLVM AND ATTNJIT_SHARED_LLVM AND NOT ATTNJIT_STANDALONE)
  target_link_libraries(attnjit-cpu PRIVATE MLIR LLVM)
else()
  # A static, hidden LLVM is a fifth of the size, and cannot meet another in the process, such as Mesa's. Two shared ones
  # that GCC built mix up their unique symbols, whatever their versions, and crash.
  llvm_map_components_to_libnames(llvm_libraries OrcJIT Passes X86CodeGen X86Desc X86Info AArch64CodeGen AArch64Desc AArch64Info)
  # MLIR's static libraries may name the shared LLVM.
  foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
    get_target_property(needed ${library} INTERFACE_LINK_LIBRARIES)
    if("LLVM" IN_LIST needed)
      list(REMOVE_ITEM needed LLVM)
      set_property(TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES ${needed} ${llvm_libraries})
    endif()
  endforeach()
  target_link_libraries(attnjit-cpu PRIVATE
    MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRLLVMToLLVMIRTranslation
    MLIRMathToLLVM MLIRMathTransforms MLIRParser MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVM ${llvm_libraries})
  if(NOT APPLE)
    target_link_options(attnjit-cpu PRIVATE LINKER:--no-undefined,--strip-all)
  endif()
endif()

# The linker takes what it needs from LLVM's static libraries, so that compiled kernels run where LLVM is absent.
add_library(attnjit-cpu-linker MODULE plugin/linker.cpp)
set_target_properties(attnjit-cpu-linker PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(attnjit-cpu-linker PRIVATE "${PROJECT_SOURCE_DIR}")
target_include_directories(attnjit-cpu-linker SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_options(attnjit-cpu-linker PRIVATE -O0)
target_link_libraries(attnjit-cpu-linker PRIVATE attnjit_warnings LLVMOrcJIT)
attnjit_export_only(attnjit-cpu-linker "${PROJECT_SOURCE_DIR}/cmake/module.map")
if(NOT APPLE)
  target_link_options(attnjit-cpu-linker PRIVATE LINKER:--as-needed,--strip-all)
endif()

target_sources(attnjit_runtime PRIVATE backend.cpp eviction.cpp host.cpp)
target_compile_definitions(attnjit_runtime PUBLIC ATTNJIT_WITH_CPU)
set_source_files_properties(backend.cpp TARGET_DIRECTORY attnjit_runtime PROPERTIES COMPILE_DEFINITIONS
  "ATTNJIT_PLUGIN_NAME=\"$<TARGET_FILE_NAME:attnjit-cpu>\";ATTNJIT_LINKER_NAME=\"$<TARGET_FILE_NAME:attnjit-cpu-linker>\"")
add_dependencies(attnjit_runtime attnjit-cpu attnjit-cpu-linker)
