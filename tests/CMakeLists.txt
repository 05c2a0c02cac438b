find_package(GTest REQUIRED)
find_package(LibArchive REQUIRED)
find_library(MPFR_LIBRARY mpfr REQUIRED)
include(GoogleTest)

add_executable(opdiff_tests
  support/npz.cpp support/support.cpp
  core/convert_test.cpp core/random_test.cpp core/tensor_test.cpp
  ops/case_test.cpp
  reference/reference_test.cpp
  fixtures/inputs_test.cpp fixtures/plan_test.cpp
  tolerance/compare_test.cpp tolerance/paths_test.cpp tolerance/tensor_core_test.cpp
  targets/faulty_test.cpp targets/sound_test.cpp
  check/guards_test.cpp check/locate_test.cpp check/run_test.cpp
  report/report_test.cpp
  frontends/cli_test.cpp)
target_include_directories(opdiff_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(opdiff_tests PRIVATE OPDIFF_COMMAND="$<TARGET_FILE:opdiff>")
target_link_libraries(opdiff_tests PRIVATE
  opdiff_check opdiff_report Eigen3::Eigen fmt::fmt nlohmann_json::nlohmann_json pugixml::pugixml
  GTest::gmock_main LibArchive::LibArchive ${MPFR_LIBRARY})
add_dependencies(opdiff_tests opdiff)
gtest_discover_tests(opdiff_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# These headers are what a kernel's author includes, often under nvcc.
add_library(opdiff_headers_as_cxx17 OBJECT targets/public_headers.cpp)
target_link_libraries(opdiff_headers_as_cxx17 PRIVATE opdiff_check)
set_target_properties(opdiff_headers_as_cxx17 PROPERTIES CXX_STANDARD 17)

add_test(NAME Reference.ProductBuildsShareNoCode
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/reference/product_symbols.sh
          $<TARGET_OBJECTS:opdiff_product_avx2> $<TARGET_OBJECTS:opdiff_product_avx512>)
