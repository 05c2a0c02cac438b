# Three modules, so that a host without cuDNN still has the other two. load.cpp, which needs no
# CUDA, is part of the library.
if(NOT OPDIFF_HAS_CUDNN)
  file(REMOVE ${PROJECT_BINARY_DIR}/modules/cudnn.so)
endif()
if(NOT OPDIFF_HAS_CUDA)
  file(REMOVE ${PROJECT_BINARY_DIR}/modules/cublas.so ${PROJECT_BINARY_DIR}/modules/cuda.so)
  return()
endif()

# What the tests read back with no GPU is in libraries, apart from the modules' entry points.
function(opdiff_cuda_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(opdiff_${name} STATIC ${arg_SOURCES})
  target_link_libraries(opdiff_${name} PUBLIC opdiff::opdiff CUDA::cudart_static ${arg_USES} PRIVATE fmt::fmt)
endfunction()

opdiff_cuda_library(device SOURCES device.cpp)

opdiff_cuda_library(cuda_kernels SOURCES kernels/attention.cu kernels/gemm.cu kernels/rope.cu
                    kernels/host_warp.cpp USES opdiff_device)
# Without contraction, the GEMM's epilogue has the bits of the cpu kernel's.
target_compile_options(opdiff_cuda_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-ffp-contract=off>")
opdiff_module(cuda kernels/target.cpp)
target_link_libraries(opdiff_cuda PRIVATE opdiff_cuda_kernels)

opdiff_cuda_library(cublas_problem SOURCES cublas/problem.cpp USES opdiff_device CUDA::cublasLt)
opdiff_module(cublas cublas/target.cpp)
target_link_libraries(opdiff_cublas PRIVATE opdiff_cublas_problem)

if(OPDIFF_HAS_CUDNN)
  opdiff_cuda_library(cudnn_graph SOURCES cudnn/graph.cpp
                      USES opdiff_device ${CUDNN_LIBRARY} CUDA::cuda_driver CUDA::nvrtc)
  target_include_directories(opdiff_cudnn_graph SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
  # The frontend is large and off the hot path.
  target_compile_options(opdiff_cudnn_graph PRIVATE -O1)
  target_compile_definitions(opdiff_cudnn_graph PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  opdiff_module(cudnn cudnn/target.cpp)
  target_link_libraries(opdiff_cudnn PRIVATE opdiff_cudnn_graph)
endif()
