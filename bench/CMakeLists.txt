find_package(benchmark REQUIRED)

add_executable(opdiff_bench parts.cpp suites.cpp)
target_compile_definitions(opdiff_bench PRIVATE OPDIFF_COMMAND="$<TARGET_FILE:opdiff>")
target_link_libraries(opdiff_bench PRIVATE opdiff::opdiff benchmark::benchmark_main)
add_dependencies(opdiff_bench opdiff)

if(OPDIFF_HAS_CUDA)
  add_executable(opdiff_gpu_bench gpu_rope.cpp)
  target_link_libraries(opdiff_gpu_bench PRIVATE opdiff::opdiff opdiff_cuda_kernels benchmark::benchmark)
endif()
