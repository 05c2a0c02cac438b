opdiff_folder(targets
  SOURCES module.cpp registry.cpp
          cpu/attention.cpp cpu/gemm.cpp cpu/machine.cpp cpu/rope.cpp cpu/target.cpp
          emulated/target.cpp
          faulty/attention.cpp faulty/gemm.cpp faulty/rope.cpp
  ABOVE tolerance
  USES Eigen3::Eigen hwy::hwy ${CMAKE_DL_LIBS})

# A back end on someone else's library is a module, loaded only when it is asked for.
function(opdiff_module name)
  add_library(opdiff_${name} MODULE ${ARGN})
  target_include_directories(opdiff_${name} PRIVATE ${PROJECT_BINARY_DIR}/include/targets)
  target_link_libraries(opdiff_${name} PRIVATE opdiff_ops fmt::fmt)
  target_link_options(opdiff_${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(opdiff_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/modules)
  add_dependencies(opdiff_targets opdiff_${name})
endfunction()

add_subdirectory(onednn)
add_subdirectory(ggml)
