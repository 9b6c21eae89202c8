file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
attnjit_library(generator attnjit_support Iconv::Iconv nlohmann_json::nlohmann_json)

file(GLOB specs CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/specs/*.attn")
attnjit_embed(attnjit_generator embedded_specs ${specs})
file(GLOB skeletons CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/templates/cuda/*.cuh")
attnjit_embed(attnjit_generator embedded_cuda ${skeletons})
file(GLOB skeletons CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/templates/metal/*.metal")
attnjit_embed(attnjit_generator embedded_metal ${skeletons})
