opdiff_folder(check
  SOURCES describe.cpp guards.cpp judge.cpp locate.cpp operators.cpp run.cpp section.cpp
  ABOVE fixtures targets
  USES Eigen3::Eigen)
target_compile_definitions(opdiff_check PRIVATE OPDIFF_VERSION="${PROJECT_VERSION}")
