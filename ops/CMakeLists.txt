opdiff_folder(ops
  SOURCES arguments.cpp attention.cpp case.cpp definition.cpp fields.cpp gemm.cpp layout.cpp path.cpp
          rope.cpp signature.cpp statement.cpp
  ABOVE core)
