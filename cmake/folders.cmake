# What every opdiff target shares, and the rule that one folder is one library.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A fused multiply-add would make input bits depend on the processor.
set(cxx_options -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow
                -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 raises these falsely inside its own headers.
  list(APPEND cxx_options -Wno-restrict -Wno-maybe-uninitialized)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
add_compile_definitions(EIGEN_DONT_PARALLELIZE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL)")

# Makes the current folder the library opdiff_<name>, with headers <opdiff/<name>/...>. Each folder
# has an include root of its own, so an include that the link graph forbids does not compile.
function(opdiff_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ABOVE;USES")
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root}/opdiff)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/opdiff/${name} SYMBOLIC)
  list(TRANSFORM arg_ABOVE PREPEND opdiff_)
  add_library(opdiff_${name} STATIC ${arg_SOURCES})
  target_include_directories(opdiff_${name} PUBLIC ${root})
  target_link_libraries(opdiff_${name} PUBLIC ${arg_ABOVE} PRIVATE fmt::fmt ${arg_USES})
endfunction()
