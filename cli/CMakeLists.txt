file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
attnjit_library(cli attnjit_tuner)
target_link_libraries(attnjit_cli PRIVATE CLI11::CLI11)
target_compile_definitions(attnjit_cli PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")

add_executable(attnjit main.cpp)
target_link_libraries(attnjit PRIVATE attnjit_cli attnjit_warnings)

# The installed tuning database, which the library finds beside its own folder.
file(GLOB pretuned CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tuner/pretuned/*.jsonl")
set(pretuned_database "${CMAKE_BINARY_DIR}/share/attnjit/pretuned.db")
if(pretuned AND NOT CMAKE_CROSSCOMPILING)
  set_property(TARGET attnjit APPEND PROPERTY LINK_DEPENDS ${pretuned})
  add_custom_command(TARGET attnjit POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E rm -f "${pretuned_database}"
    COMMAND attnjit db import --db "${pretuned_database}" ${pretuned}
    BYPRODUCTS "${pretuned_database}" VERBATIM)
endif()
