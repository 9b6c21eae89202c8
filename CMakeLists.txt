cmake_minimum_required(VERSION 3.25)
project(attnjit VERSION 0.1.0 LANGUAGES C CXX)

option(ATTNJIT_CPU "Build the CPU back end, which needs MLIR and oneTBB" ON)
option(ATTNJIT_CUDA "Build the CUDA back end, which needs nothing until it is used" ON)
option(ATTNJIT_WEBGPU "Build the WebGPU back end, where wgpu-native's headers are found" ON)
option(ATTNJIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ATTNJIT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")

include(cmake/Embed.cmake)

find_package(fmt 9 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(Iconv REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
if(NOT TARGET SQLite3::SQLite3)
  add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3)  # Its name before CMake 4.3.
endif()

add_library(attnjit_warnings INTERFACE)
target_compile_options(attnjit_warnings INTERFACE -Wall -Wextra -Wshadow $<$<BOOL:${ATTNJIT_WERROR}>:-Werror>)

# attnjit_library(NAME DEPENDENCY...) makes attnjit_NAME from the current folder's `sources`.
function(attnjit_library name)
  add_library(attnjit_${name} STATIC ${sources})
  target_link_libraries(attnjit_${name} PUBLIC ${ARGN} PRIVATE attnjit_warnings)
endfunction()

# Each folder may use only those before it.
add_subdirectory(support)
add_subdirectory(generator)
add_subdirectory(runtime)
add_subdirectory(tuner)
add_subdirectory(cli)

if(ATTNJIT_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
