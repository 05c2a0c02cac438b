find_package(GTest REQUIRED)
find_package(LibArchive REQUIRED)
find_library(MPFR_LIBRARY mpfr REQUIRED)
include(GoogleTest)

add_library(opdiff_test_support STATIC support/support.cpp)
target_include_directories(opdiff_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opdiff_test_support PUBLIC opdiff::opdiff fmt::fmt GTest::gmock_main)

function(opdiff_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE opdiff_test_support ${arg_USES})
  add_dependencies(${name} opdiff)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

opdiff_tests(opdiff_tests
  SOURCES support/npz.cpp
          core/convert_test.cpp core/random_test.cpp core/tensor_test.cpp
          ops/case_test.cpp ops/statement_test.cpp
          reference/reference_test.cpp
          fixtures/inputs_test.cpp fixtures/plan_test.cpp
          tolerance/compare_test.cpp tolerance/paths_test.cpp tolerance/tensor_core_test.cpp
          tolerance/expectation_test.cpp tolerance/spreads_test.cpp
          targets/faulty_test.cpp targets/plugin_test.cpp targets/sound_test.cpp
          targets/worker_test.cpp
          check/any_operator_test.cpp check/every_operator_test.cpp
          check/formula_test.cpp check/guards_test.cpp check/locate_test.cpp check/run_test.cpp
          check/float_mode_test.cpp
          check/diagnosis_test.cpp jobs/recording_test.cpp jobs/regression_test.cpp jobs/selftest_test.cpp
          report/html_test.cpp report/report_test.cpp
          frontends/cli_test.cpp
  USES opdiff_eigen nlohmann_json::nlohmann_json pugixml::pugixml LibArchive::LibArchive ${MPFR_LIBRARY}
       opdiff::gtest TBB::tbb)
target_compile_definitions(opdiff_tests PRIVATE
  OPDIFF_COMMAND="$<TARGET_FILE:opdiff>" OPDIFF_SOURCE="${PROJECT_SOURCE_DIR}")
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  target_sources(opdiff_tests PRIVATE core/threads_test.cpp)
endif()
opdiff_module(testing FOR_TESTS targets/testing_module.cpp)

foreach(name testing future)
  add_library(opdiff_${name}_plugin MODULE targets/testing_plugin.c)
  target_link_libraries(opdiff_${name}_plugin PRIVATE opdiff::plugin)
  add_dependencies(opdiff_tests opdiff_${name}_plugin)
endforeach()
add_library(opdiff_every_operator_plugin MODULE targets/every_operator_plugin.cpp)
target_link_libraries(opdiff_every_operator_plugin PRIVATE opdiff::opdiff opdiff::plugin fmt::fmt)
add_dependencies(opdiff_tests opdiff_every_operator_plugin)
target_compile_definitions(opdiff_future_plugin PRIVATE FROM_THE_FUTURE)

# For the linters; tests/installed/examples.sh builds and runs these against an installed copy.
add_library(opdiff_examples OBJECT EXCLUDE_FROM_ALL ../examples/googletest/gemm_test.cpp
            ../examples/googletest/own_operator_test.cpp ../examples/plugin/gemm.c)
target_link_libraries(opdiff_examples PRIVATE opdiff::gtest opdiff::plugin)

# These headers are what a kernel's author includes, often under nvcc.
add_library(opdiff_headers_as_cxx17 OBJECT targets/public_headers.cpp)
target_link_libraries(opdiff_headers_as_cxx17 PRIVATE opdiff::gtest)
set_target_properties(opdiff_headers_as_cxx17 PROPERTIES CXX_STANDARD 17)

add_subdirectory(fuzz)
add_subdirectory(gate)
if(OPDIFF_PYTHON)
  add_subdirectory(python)
endif()
if(OPDIFF_HAS_CUDA)
  add_subdirectory(gpu)
endif()
