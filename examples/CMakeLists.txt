# A project of its own, as a user's would be: it finds an installed opdiff.
cmake_minimum_required(VERSION 3.25)
project(opdiff_examples LANGUAGES C CXX)

find_package(opdiff REQUIRED)
include(CheckLanguage)
include(GoogleTest)
enable_testing()

add_executable(host_test googletest/gemm_test.cpp googletest/own_operator_test.cpp)
target_link_libraries(host_test PRIVATE opdiff::gtest)
gtest_discover_tests(host_test)

check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  enable_language(CUDA)
  add_executable(cuda_test googletest/rope_test.cu)
  target_link_libraries(cuda_test PRIVATE opdiff::gtest)
  gtest_discover_tests(cuda_test)
endif()

add_library(mine MODULE plugin/gemm.c)
target_link_libraries(mine PRIVATE opdiff::plugin)
