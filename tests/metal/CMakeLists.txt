find_program(ATTNJIT_CLANG clang++)
add_subdirectory(../emulator/metal ../emulator/metal)
