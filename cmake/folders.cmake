# What every opdiff target shares, and the rule that one folder is one target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A fused multiply-add would make input bits depend on the processor, and a parent project's
# -ffast-math would hide every NaN.
set(cxx_options -fno-fast-math -ffp-contract=off -fno-math-errno -fno-semantic-interposition
                -frecord-gcc-switches -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 raises these falsely inside its own headers.
  list(APPEND cxx_options -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  list(APPEND cxx_options -O3 -DNDEBUG)  # a kernel's debug build should not slow its judge
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
set(unused_targets "HWY_SSSE3|HWY_AVX3_DL")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  # The matrix product keeps arrays of vectors, which these cannot have.
  set(unused_targets "HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
endif()
add_compile_definitions(EIGEN_DONT_PARALLELIZE "HWY_DISABLED_TARGETS=(${unused_targets})")

# Once installed, the library has its worker and its modules beside it, in a folder of their own.
set(OPDIFF_LIBRARY_FOLDER lib/opdiff)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# That leaves out the compiler's own folders, and under conda all of the libraries are in one.
if("$ENV{CONDA_PREFIX}/lib" IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES AND DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_INSTALL_RPATH $ENV{CONDA_PREFIX}/lib)
endif()

# Installs a binary into `folder`, from where it finds the library.
function(opdiff_install target folder)
  file(RELATIVE_PATH way /${folder} /${OPDIFF_LIBRARY_FOLDER})
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH "$ORIGIN/${way}" ${CMAKE_INSTALL_RPATH})
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

# libopdiff.so is all of the folders. It exports opdiff's names alone, so that its Eigen or fmt can
# never be mixed with a kernel's own.
add_library(opdiff_library SHARED)
add_library(opdiff::opdiff ALIAS opdiff_library)
set_target_properties(opdiff_library PROPERTIES OUTPUT_NAME opdiff EXPORT_NAME opdiff
                      LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_compile_features(opdiff_library INTERFACE cxx_std_17)
target_include_directories(opdiff_library INTERFACE $<INSTALL_INTERFACE:include>)
target_link_options(opdiff_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map,-Bsymbolic-functions)

# Makes the current folder the objects opdiff_<name>, with headers <opdiff/<name>/...>. Each folder
# has an include root of its own, so an include that the link graph forbids does not compile.
function(opdiff_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ABOVE;USES")
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root}/opdiff)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/opdiff/${name} SYMBOLIC)
  list(TRANSFORM arg_ABOVE PREPEND opdiff_)
  add_library(opdiff_${name} OBJECT ${arg_SOURCES})
  target_include_directories(opdiff_${name} PUBLIC ${root})
  target_link_libraries(opdiff_${name} PUBLIC ${arg_ABOVE} PRIVATE fmt::fmt ${arg_USES})
  target_link_libraries(opdiff_library PRIVATE opdiff_${name})
  target_include_directories(opdiff_library INTERFACE $<BUILD_INTERFACE:${root}>)
  install(DIRECTORY ./ DESTINATION include/opdiff/${name} FILES_MATCHING PATTERN *.h
          REGEX "/${name}/(cpu|cuda|emulated|faulty|ggml|onednn|plugin|worker)$" EXCLUDE)
endfunction()

# What a program needs beside the library to load the targets.
add_custom_target(opdiff_modules)

# Code on someone else's library is a module, loaded only when it is asked for.
function(opdiff_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "FOR_TESTS" "" "")
  add_library(opdiff_${name} MODULE ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(opdiff_${name} PRIVATE opdiff::opdiff fmt::fmt)
  # A sanitizer's runtime is in the program.
  target_link_options(opdiff_${name} PRIVATE LINKER:--exclude-libs,ALL
                      $<$<NOT:$<CONFIG:Sanitize>>:LINKER:--no-undefined>)
  set_target_properties(opdiff_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/modules)
  add_dependencies(opdiff_modules opdiff_${name})
  if(NOT arg_FOR_TESTS)
    opdiff_install(opdiff_${name} ${OPDIFF_LIBRARY_FOLDER}/modules)
  endif()
endfunction()
