target_sources(opdiff_jobs PRIVATE baseline.cpp cases.cpp decide.cpp kernels.cpp limits.cpp
               measure.cpp programs.cpp results.cpp server.cpp standing.cpp timing.cpp)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  opdiff_module(benchmark module.cpp)
  target_link_libraries(opdiff_benchmark PRIVATE benchmark::benchmark)
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/modules/benchmark.so)
  message(STATUS "Google Benchmark was not found: opdiff bench will time no kernels")
endif()
