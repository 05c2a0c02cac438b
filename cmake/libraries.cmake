# Finds the libraries that every build needs, and names all that are missing at once.

set(missing)
foreach(package CLI11 Eigen3 fmt hwy nlohmann_json pugixml TBB tomlplusplus)
  find_package(${package} QUIET NO_MODULE)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${package})
  endif()
endforeach()
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT OpenSSL_FOUND)
  list(APPEND missing OpenSSL)
endif()
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  list(APPEND missing xxHash)
endif()
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(UTF8PROC_LIBRARY utf8proc)
if(NOT UTF8PROC_INCLUDE_DIR OR NOT UTF8PROC_LIBRARY)
  list(APPEND missing utf8proc)
endif()
# A part of glibc, but a library of its own under conda.
find_package(Iconv REQUIRED)

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "opdiff needs these libraries: ${missing}. On Debian or Ubuntu, run "
    "'./dev packages' in its checkout. Without root, use its environment.yml with conda.")
endif()

# Eigen, as reference/arrays.h needs it. Every file must agree on the alignment. No value changes
# without trapping math, but a loop that has a choice in it can then be vectorised.
add_library(opdiff_eigen INTERFACE)
target_link_libraries(opdiff_eigen INTERFACE Eigen3::Eigen)
target_compile_definitions(opdiff_eigen INTERFACE EIGEN_MAX_ALIGN_BYTES=64)
target_compile_options(opdiff_eigen INTERFACE -fopenmp-simd -fno-trapping-math)
