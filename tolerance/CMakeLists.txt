opdiff_folder(tolerance
  SOURCES attention.cpp attention_emulation.cpp compare.cpp gemm.cpp measured.cpp rope.cpp
          shaking.cpp sums.cpp tensor_core.cpp terms.cpp
  ABOVE reference
  USES Eigen3::Eigen hwy::hwy)
