file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
attnjit_library(tuner attnjit_runtime)
