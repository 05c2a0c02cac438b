opdiff_folder(tolerance
  SOURCES attention.cpp attention_emulation.cpp attention_sizes.cpp calibration.cpp
          calibration_file.cpp compare.cpp expectation.cpp gain.cpp gemm.cpp gemm_sizes.cpp
          measured.cpp moe_combine.cpp moe_dispatch.cpp moe_route.cpp quantize.cpp rope.cpp
          row_terms.cpp rowwise.cpp scale_layout.cpp shaking.cpp sums.cpp tensor_core.cpp terms.cpp
  ABOVE reference
  USES tomlplusplus::tomlplusplus opdiff_eigen hwy::hwy)
