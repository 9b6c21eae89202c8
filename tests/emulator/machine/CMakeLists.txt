# What the Metal and HIP emulators share: a block's threads as fibers, and its shared memory's races.
add_library(attnjit_emulated_block STATIC block.cpp fiber.cpp shared_memory.cpp)
target_link_libraries(attnjit_emulated_block PUBLIC attnjit_support PRIVATE attnjit_warnings)
set_target_properties(attnjit_emulated_block PROPERTIES CXX_VISIBILITY_PRESET hidden EXCLUDE_FROM_ALL ON)
# Whole test suites run on it. Sanitizers cannot follow its fibers.
target_compile_options(attnjit_emulated_block PRIVATE -O2 -fno-sanitize=all)
