find_package(benchmark REQUIRED)

add_executable(opdiff_bench parts.cpp suites.cpp)
target_compile_definitions(opdiff_bench PRIVATE OPDIFF_COMMAND="$<TARGET_FILE:opdiff>")
target_link_libraries(opdiff_bench PRIVATE opdiff_check benchmark::benchmark_main)
add_dependencies(opdiff_bench opdiff)
