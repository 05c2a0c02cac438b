find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(opdiff_python NB_SUPPRESS_WARNINGS module.cpp calls.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(opdiff_python PRIVATE opdiff::opdiff)
add_dependencies(opdiff_python opdiff_modules)

# In a build, the package is python/opdiff beside the library, where a worker looks last.
set(package ${PROJECT_BINARY_DIR}/python/opdiff)
set_target_properties(opdiff_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS opdiff/*.py opdiff/*.pyi opdiff/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

# In a wheel, the package is the prefix, and holds the library, the command and the headers.
set(destination ${OPDIFF_LIBRARY_FOLDER}/python/opdiff)
if(SKBUILD)
  set(destination .)
  install(FILES _opdiff_command.py DESTINATION ${SKBUILD_PLATLIB_DIR})
endif()
opdiff_install(opdiff_python ${destination})
install(FILES ${sources} DESTINATION ${destination})
