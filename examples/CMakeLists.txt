add_executable(example_minimal minimal.cpp)
target_link_libraries(example_minimal PRIVATE attnjit::attnjit attnjit_warnings)
if(ATTNJIT_CPU)
  add_test(NAME example_minimal COMMAND example_minimal)
  set_tests_properties(example_minimal PROPERTIES ENVIRONMENT "ATTNJIT_CACHE=${CMAKE_BINARY_DIR}/test-cache")
endif()

add_subdirectory(layers)

# These two link the library that is installed.
if(ATTNJIT_INSTALL AND ATTNJIT_CPU)
  foreach(source from_c.c continuous_batching.cpp)
    cmake_path(GET source STEM name)
    add_executable(example_${name} ${source})
    target_link_libraries(example_${name} PRIVATE attnjit::shared attnjit_warnings)
    add_test(NAME example_${name} COMMAND example_${name})
    set_tests_properties(example_${name} PROPERTIES ENVIRONMENT "ATTNJIT_CACHE=${CMAKE_BINARY_DIR}/test-cache")
  endforeach()
endif()
