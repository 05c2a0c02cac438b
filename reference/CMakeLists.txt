opdiff_folder(reference
  SOURCES attention.cpp exponential.cpp gemm.cpp matrix.cpp moe.cpp product.cpp quantize.cpp
          rope.cpp rowwise.cpp scale_layout.cpp
  ABOVE ops
  USES opdiff_eigen hwy::hwy)
