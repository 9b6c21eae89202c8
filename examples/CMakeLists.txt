add_executable(example_minimal minimal.cpp)
target_link_libraries(example_minimal PRIVATE attnjit::attnjit attnjit_warnings)
if(ATTNJIT_CPU)
  add_test(NAME example_minimal COMMAND example_minimal)
  set_tests_properties(example_minimal PROPERTIES ENVIRONMENT "ATTNJIT_CACHE=${CMAKE_BINARY_DIR}/test-cache")
endif()

add_subdirectory(layers)
