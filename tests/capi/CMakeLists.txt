find_package(doctest REQUIRED)

# A program of its own, which sees only what the shared library exports.
add_executable(c_api_tests c_api_test.cpp)
target_link_libraries(c_api_tests PRIVATE attnjit::shared attnjit_warnings doctest::doctest Threads::Threads)
target_compile_options(c_api_tests PRIVATE -O0)
add_test(NAME c_api COMMAND c_api_tests)
set_tests_properties(c_api PROPERTIES ENVIRONMENT "ATTNJIT_CACHE=${CMAKE_BINARY_DIR}/test-cache")
