opdiff_folder(targets
  SOURCES module.cpp registry.cpp
          cpu/attention.cpp cpu/gemm.cpp cpu/machine.cpp cpu/rope.cpp cpu/target.cpp
          cuda/load.cpp emulated/target.cpp
          faulty/attention.cpp faulty/gemm.cpp faulty/rope.cpp
          worker/channel.cpp worker/client.cpp worker/serve.cpp
  ABOVE tolerance
  USES Eigen3::Eigen hwy::hwy nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(opdiff-worker worker/main.cpp)
target_link_libraries(opdiff-worker PRIVATE opdiff_targets)

# What a program needs beside it to load the targets.
add_custom_target(opdiff_modules DEPENDS opdiff-worker)

# A back end on someone else's library is a module, loaded only when it is asked for.
function(opdiff_module name)
  add_library(opdiff_${name} MODULE ${ARGN})
  target_link_libraries(opdiff_${name} PRIVATE opdiff_targets fmt::fmt)
  target_link_options(opdiff_${name} PRIVATE LINKER:--exclude-libs,ALL,--no-undefined)
  set_target_properties(opdiff_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/modules)
  add_dependencies(opdiff_modules opdiff_${name})
endfunction()

add_subdirectory(onednn)
add_subdirectory(ggml)
add_subdirectory(cuda)
