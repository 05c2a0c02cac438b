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

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "opdiff needs these libraries: ${missing}. On Debian or Ubuntu, run "
    "'./dev packages' in its checkout. Without root, use its environment.yml with conda.")
endif()
