set(sources dlpack_views.cpp)
attnjit_library(dlpack attnjit_support)
target_include_directories(attnjit_dlpack SYSTEM PUBLIC "${DLPACK_INCLUDE_DIR}")

# The installed library: the C ABI, and the C++ API under it.
add_library(attnjit_shared SHARED c_api.cpp
  $<TARGET_OBJECTS:attnjit_runtime> $<TARGET_OBJECTS:attnjit_generator> $<TARGET_OBJECTS:attnjit_support>)
add_library(attnjit::shared ALIAS attnjit_shared)
set_target_properties(attnjit_shared PROPERTIES OUTPUT_NAME attnjit EXPORT_NAME attnjit SOVERSION 1)
target_link_libraries(attnjit_shared PRIVATE attnjit_dlpack attnjit_runtime attnjit_warnings)
target_compile_definitions(attnjit_shared PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
target_include_directories(attnjit_shared INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${DLPACK_INCLUDE_DIR}>" $<INSTALL_INTERFACE:include>)
target_compile_features(attnjit_shared INTERFACE cxx_std_20)
attnjit_export_only(attnjit_shared "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
