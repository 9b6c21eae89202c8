add_subdirectory(../emulator/hip ../emulator/hip)
