cmake_minimum_required(VERSION 3.25)
project(opdiff VERSION 0.1.0 LANGUAGES C CXX)

option(OPDIFF_CUDA "Build the GPU targets if a CUDA toolkit is found" ${PROJECT_IS_TOP_LEVEL})
option(OPDIFF_PYTHON "Build the Python package; needs nanobind" OFF)
option(OPDIFF_FUZZ "Build the fuzzer; use the preset fuzz" OFF)
option(OPDIFF_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OPDIFF_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/libraries.cmake)
include(cmake/folders.cmake)
include(cmake/cuda.cmake)

# Lowest floor first; docs/architecture.md has the picture.
foreach(folder core identity ops report reference fixtures tolerance targets check jobs
               frontends/cli frontends/gtest)
  add_subdirectory(${folder})
endforeach()
if(OPDIFF_PYTHON)
  add_subdirectory(frontends/python)
endif()
include(cmake/install.cmake)

if(OPDIFF_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(OPDIFF_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
