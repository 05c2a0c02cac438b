opdiff_folder(ops
  SOURCES attention.cpp case.cpp fields.cpp gemm.cpp path.cpp rope.cpp signature.cpp
  ABOVE core)
