find_package(benchmark REQUIRED)

add_executable(opdiff_bench parts.cpp suites.cpp)
target_compile_definitions(opdiff_bench PRIVATE OPDIFF_COMMAND="$<TARGET_FILE:opdiff>")
target_link_libraries(opdiff_bench PRIVATE opdiff::opdiff benchmark::benchmark_main)
add_dependencies(opdiff_bench opdiff)

# Two of the examples, which "./dev peers wide" times.
add_executable(opdiff_example_test EXCLUDE_FROM_ALL ../examples/googletest/gemm_test.cpp)
target_link_libraries(opdiff_example_test PRIVATE opdiff::gtest)
add_library(opdiff_example_plugin MODULE EXCLUDE_FROM_ALL ../examples/plugin/gemm.c)
target_link_libraries(opdiff_example_plugin PRIVATE opdiff::plugin)
set_target_properties(opdiff_example_test opdiff_example_plugin
  PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

if(OPDIFF_HAS_CUDA)
  add_executable(opdiff_gpu_bench gpu_rope.cpp)
  target_link_libraries(opdiff_gpu_bench PRIVATE opdiff::opdiff opdiff_cuda_kernels benchmark::benchmark)
endif()
