# Headers only, so that they use whichever GoogleTest the user's project has.
if(NOT TARGET GTest::gtest)
  find_package(GTest QUIET)
endif()
add_library(opdiff_gtest INTERFACE)
add_library(opdiff::gtest ALIAS opdiff_gtest)
set_target_properties(opdiff_gtest PROPERTIES EXPORT_NAME gtest)
target_include_directories(opdiff_gtest INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(opdiff_gtest INTERFACE opdiff::opdiff
  $<TARGET_NAME_IF_EXISTS:GTest::gtest_main> $<TARGET_NAME_IF_EXISTS:GTest::gmock>
  $<TARGET_NAME_IF_EXISTS:GTest::gtest>)
install(DIRECTORY include/ DESTINATION include)
