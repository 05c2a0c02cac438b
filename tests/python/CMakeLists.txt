# Each file of pytest tests is one test here.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python OPDIFF_COMMAND=$<TARGET_FILE:opdiff>
                OMP_WAIT_POLICY=passive)
if(OPDIFF_HAS_CUDA)
  add_executable(opdiff_gtest_subject ../frontends/gtest_subject.cpp)
  target_link_libraries(opdiff_gtest_subject PRIVATE opdiff::gtest)
  target_include_directories(opdiff_gtest_subject SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  list(APPEND environment OPDIFF_GTEST_SUBJECT=$<TARGET_FILE:opdiff_gtest_subject>)
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  cmake_path(GET file STEM name)
  add_test(NAME Python.${name} COMMAND ${Python_EXECUTABLE} -m pytest -q ${file})
  set_tests_properties(Python.${name} PROPERTIES ENVIRONMENT "${environment}" COST 10
                       SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
endforeach()
