opdiff_folder(ops
  SOURCES arguments.cpp attention.cpp attention_storage.cpp case.cpp definition.cpp fields.cpp
          gemm.cpp layout.cpp moe.cpp path.cpp quantize.cpp rope.cpp rowwise.cpp scale_layout.cpp
          signature.cpp statement.cpp
  ABOVE core)
