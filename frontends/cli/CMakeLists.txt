add_executable(opdiff bench.cpp gate.cpp identity.cpp list.cpp main.cpp options.cpp output.cpp
               quality.cpp run.cpp selection.cpp selftest.cpp signoff.cpp trace.cpp)
target_link_libraries(opdiff PRIVATE opdiff::opdiff CLI11::CLI11 fmt::fmt
                      nlohmann_json::nlohmann_json)
set_source_files_properties(options.cpp PROPERTIES
                            COMPILE_DEFINITIONS OPDIFF_VERSION="${PROJECT_VERSION}")
add_dependencies(opdiff opdiff_modules)
opdiff_install(opdiff bin)
