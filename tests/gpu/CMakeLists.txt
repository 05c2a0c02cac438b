# These go into the bundle. They link none of NVIDIA's libraries, and skip what needs a GPU if there
# is none.
opdiff_tests(opdiff_gpu_tests SOURCES gpu_test.cpp)
add_executable(opdiff_measure_tensor_cores measure_tensor_cores.cpp)
target_link_libraries(opdiff_measure_tensor_cores PRIVATE opdiff::opdiff fmt::fmt)
add_dependencies(opdiff_measure_tensor_cores opdiff_modules)
opdiff_module(testing-gpu FOR_TESTS faulting_module.cu)
target_link_libraries(opdiff_testing-gpu PRIVATE opdiff_device)

add_test(NAME Gpu.TheTensorCoreMeasurementsAgreeOnTheHost COMMAND opdiff_measure_tensor_cores cuda:on-host)

# The toolkit's stub stands in for a driver.
set(stub ${CMAKE_CURRENT_BINARY_DIR}/stub)
file(MAKE_DIRECTORY ${stub})
file(CREATE_LINK ${CUDAToolkit_LIBRARY_DIR}/stubs/libcuda.so ${stub}/libcuda.so.1 SYMBOLIC)

# These read descriptors and graphs back, which takes the libraries and no GPU.
opdiff_tests(opdiff_cublas_tests SOURCES cublas_test.cpp USES opdiff_cublas_problem)
if(OPDIFF_HAS_CUDNN)
  opdiff_tests(opdiff_cudnn_tests SOURCES cudnn_test.cpp USES opdiff_cudnn_graph)
  set_target_properties(opdiff_cudnn_tests PROPERTIES BUILD_RPATH ${stub})
endif()

# Each module is loaded in its worker, and gets as far as looking for a GPU.
foreach(name cuda cublas cudnn)
  if(TARGET opdiff_${name})
    add_test(NAME Gpu.LoadsUpToTheDriver/${name} COMMAND opdiff run --target ${name})
    set_tests_properties(Gpu.LoadsUpToTheDriver/${name} PROPERTIES
      ENVIRONMENT LD_LIBRARY_PATH=${stub}
      PASS_REGULAR_EXPRESSION "^opdiff: ${name} is absent: no GPU can be used [^\n]*stub library\n$")
  endif()
endforeach()

add_test(NAME Gpu.IsCompiledForEveryArchitecture
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/architectures.sh $<TARGET_FILE:opdiff_cuda> ${CMAKE_CUDA_ARCHITECTURES})
