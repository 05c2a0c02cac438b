opdiff_tests(opdiff_gate_tests SOURCES merge_test.cpp self_check_test.cpp)
target_compile_definitions(opdiff_gate_tests PRIVATE OPDIFF_SOURCE="${PROJECT_SOURCE_DIR}")

# As C++17, which is what its header promises.
add_executable(opdiff_self_check_example ../../examples/gate/self_check.cpp)
target_link_libraries(opdiff_self_check_example PRIVATE opdiff::opdiff)
set_target_properties(opdiff_self_check_example PROPERTIES CXX_STANDARD 17)
add_test(NAME SelfCheck.Example COMMAND opdiff_self_check_example)
