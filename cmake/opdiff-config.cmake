# opdiff::gtest is headers only, and uses the GoogleTest that the project has.
if(NOT TARGET GTest::gtest)
  find_package(GTest QUIET)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/opdiff-targets.cmake)
