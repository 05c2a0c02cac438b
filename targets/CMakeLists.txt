# The header of the plugin interface stands alone.
add_library(opdiff_plugin INTERFACE)
add_library(opdiff::plugin ALIAS opdiff_plugin)
set_target_properties(opdiff_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(opdiff_plugin INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/plugin/include> $<INSTALL_INTERFACE:include>)
# So that a report can say how the plugin was built.
target_compile_options(opdiff_plugin INTERFACE
  "$<$<AND:$<OR:$<COMPILE_LANG_AND_ID:C,GNU,Clang>,$<COMPILE_LANG_AND_ID:CXX,GNU,Clang>>,$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,OBJECT_LIBRARY>>>:-frecord-gcc-switches>")
install(DIRECTORY plugin/include/ DESTINATION include)

opdiff_folder(targets
  SOURCES module.cpp registry.cpp timer.cpp wall_clock.cpp
          cpu/attention.cpp cpu/gemm.cpp cpu/machine.cpp cpu/moe.cpp
          cpu/quantize.cpp cpu/rope.cpp cpu/rowwise.cpp cpu/scale_layout.cpp cpu/sweeps.cpp
          cpu/target.cpp cuda/load.cpp emulated/target.cpp faulty/attention.cpp faulty/gemm.cpp
          faulty/moe.cpp faulty/quantize.cpp faulty/rope.cpp faulty/rowwise.cpp own/call.cpp
          own/load.cpp own/mirror.cpp plugin/fence.cpp plugin/load.cpp sound/controls.cpp
          variants/eager.cpp variants/flash.cpp variants/product.cpp variants/rotary.cpp
          variants/rows.cpp variants/specimen.cpp worker/channel.cpp worker/client.cpp
          worker/process.cpp worker/serve.cpp
  ABOVE identity tolerance
  USES opdiff_plugin opdiff_eigen hwy::hwy nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(opdiff-worker worker/main.cpp)
target_link_libraries(opdiff-worker PRIVATE opdiff::opdiff)
opdiff_install(opdiff-worker ${OPDIFF_LIBRARY_FOLDER})
add_dependencies(opdiff_modules opdiff-worker)

add_subdirectory(onednn)
add_subdirectory(ggml)
add_subdirectory(cuda)
