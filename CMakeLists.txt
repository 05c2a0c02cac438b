cmake_minimum_required(VERSION 3.25)
project(opdiff VERSION 0.1.0 LANGUAGES CXX)

option(OPDIFF_CUDA "Build the GPU targets if a CUDA toolkit is found" ON)
option(OPDIFF_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OPDIFF_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/folders.cmake)
include(cmake/cuda.cmake)

find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)
find_package(TBB REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Lowest floor first; docs/architecture.md has the picture.
foreach(folder core ops reference fixtures tolerance targets check jobs report frontends/cli)
  add_subdirectory(${folder})
endforeach()

if(OPDIFF_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(OPDIFF_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
