file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(attnjit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN attnjit ${sources})
set_target_properties(attnjit_python PROPERTIES OUTPUT_NAME _core)
target_link_libraries(attnjit_python PRIVATE attnjit_dlpack attnjit_tuner attnjit_warnings)
target_compile_definitions(attnjit_python PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
attnjit_export_only(attnjit_python "${PROJECT_SOURCE_DIR}/cmake/module.map")
add_dependencies(attnjit_python attnjit)

install(TARGETS attnjit_python DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)

# The build folder's `python` holds the package as links, so that an edit needs no installing.
set(package "${CMAKE_CURRENT_BINARY_DIR}/attnjit")
file(MAKE_DIRECTORY "${package}")
file(GLOB modules CONFIGURE_DEPENDS attnjit/*.py attnjit/*.pyi attnjit/py.typed)
get_target_property(suffix attnjit_python SUFFIX)
foreach(file IN LISTS modules ITEMS "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/_core${suffix}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK "${file}" "${package}/${name}" SYMBOLIC)
endforeach()
