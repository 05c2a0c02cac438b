opdiff_folder(reference
  SOURCES attention.cpp exponential.cpp gemm.cpp matrix.cpp moe.cpp quantize.cpp rope.cpp
          rowwise.cpp scale_layout.cpp
  ABOVE ops
  USES Eigen3::Eigen hwy::hwy)

# Eigen chooses its instructions when it is compiled, so its product is compiled once per level,
# each under a namespace of its own. Always optimised: a helper left out of line could be shared
# with code that must run on an older processor.
function(opdiff_product level)
  add_library(opdiff_product_${level} OBJECT product.cpp)
  target_link_libraries(opdiff_product_${level} PRIVATE opdiff_ops Eigen3::Eigen)
  target_include_directories(opdiff_product_${level} PRIVATE ${PROJECT_BINARY_DIR}/include/reference)
  target_compile_definitions(opdiff_product_${level}
    PRIVATE NDEBUG Eigen=eigen_${level} OPDIFF_PRODUCT=product_${level})
  target_compile_options(opdiff_product_${level} PRIVATE -O2 -fno-sanitize=all ${ARGN})
  target_sources(opdiff_library PRIVATE $<TARGET_OBJECTS:opdiff_product_${level}>)
endfunction()

opdiff_product(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  opdiff_product(avx2 -mavx2 -mfma)
  # g++ 12 warns about its own AVX-512 headers.
  opdiff_product(avx512 -mavx512f -mavx512dq -mfma -Wno-uninitialized)
else()
  opdiff_product(avx2)
  opdiff_product(avx512)
endif()
