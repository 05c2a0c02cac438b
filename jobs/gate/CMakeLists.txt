target_sources(opdiff_jobs PRIVATE
  baseline.cpp check.cpp command.cpp compare.cpp diff.cpp facts.cpp file.cpp folder.cpp history.cpp
  init.cpp inputs.cpp merge.cpp model.cpp observe.cpp operators.cpp outcome.cpp patrol.cpp
  placeholders.cpp protocol.cpp record.cpp self_check.cpp server.cpp text.cpp)

# Debian describes cpp-httplib to pkg-config alone, and its makers to CMake alone.
find_package(httplib QUIET NO_MODULE)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND NOT httplib_FOUND)
  pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib)
endif()
if(httplib_FOUND)
  opdiff_module(http http.cpp)
  target_link_libraries(opdiff_http PRIVATE $<TARGET_NAME_IF_EXISTS:httplib::httplib>
                        $<TARGET_NAME_IF_EXISTS:PkgConfig::httplib>)
else()
  message(STATUS "cpp-httplib was not found: opdiff will not be able to talk to servers")
endif()
