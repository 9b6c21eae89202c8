file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(attnjit ${sources})
target_link_libraries(attnjit PRIVATE attnjit_tuner attnjit_warnings CLI11::CLI11)
target_compile_definitions(attnjit PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
