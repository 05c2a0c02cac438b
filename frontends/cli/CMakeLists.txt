add_executable(opdiff list.cpp main.cpp run.cpp)
target_link_libraries(opdiff PRIVATE opdiff_jobs opdiff_report CLI11::CLI11 fmt::fmt)
target_compile_definitions(opdiff PRIVATE OPDIFF_VERSION="${PROJECT_VERSION}")
add_dependencies(opdiff opdiff_modules)
