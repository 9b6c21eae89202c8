file(GLOB sources CONFIGURE_DEPENDS *.cpp database/*.cpp)
attnjit_library(runtime attnjit_generator SQLite3::SQLite3)
add_library(attnjit::attnjit ALIAS attnjit_runtime)
target_compile_features(attnjit_runtime PUBLIC cxx_std_20)

if(ATTNJIT_CPU)
  add_subdirectory(cpu)
endif()
