add_executable(roofline roofline.cpp)
target_link_libraries(roofline PRIVATE attnjit_support attnjit_warnings)
target_compile_options(roofline PRIVATE -march=native -ffp-contract=fast)
