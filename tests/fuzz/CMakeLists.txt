# The readers are compiled again here, without the rest of the library, which takes far longer. The
# linker drops what they do not call.
if(NOT OPDIFF_FUZZ)
  add_library(opdiff_fuzz OBJECT EXCLUDE_FROM_ALL parsers.cpp)  # for the linters
  target_link_libraries(opdiff_fuzz PRIVATE opdiff::opdiff fmt::fmt nlohmann_json::nlohmann_json)
  return()
endif()

set(readers
  fixtures/suite_file fixtures/files/hdf5 fixtures/files/module fixtures/files/numpy
  fixtures/files/safetensors fixtures/files/stored
  identity/elf identity/facts identity/loaded identity/jit/deep identity/jit/entry identity/jit/flags
  identity/jit/inputs identity/jit/kept identity/jit/process identity/jit/triton
  jobs/gate/baseline jobs/gate/folder jobs/gate/model jobs/gate/protocol jobs/gate/text
  jobs/quality/cells jobs/quality/header jobs/quality/json_scores jobs/quality/names
  jobs/quality/sources jobs/quality/table jobs/regression/decide jobs/regression/results
  jobs/trace/bare jobs/trace/elements jobs/trace/names jobs/trace/source)
list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
add_executable(opdiff_fuzz parsers.cpp ${readers})
target_include_directories(opdiff_fuzz PRIVATE
  $<TARGET_PROPERTY:opdiff_library,INTERFACE_INCLUDE_DIRECTORIES> ${LZF_INCLUDE_DIR})
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(Iconv REQUIRED)
target_link_libraries(opdiff_fuzz PRIVATE opdiff_core opdiff_ops fmt::fmt HDF5::HDF5 Iconv::Iconv
  LibArchive::LibArchive ${LZF_LIBRARY} nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
target_link_options(opdiff_fuzz PRIVATE -fsanitize=fuzzer LINKER:--gc-sections,-z,start-stop-gc)
