target_sources(opdiff_identity PRIVATE
  audit.cpp deep.cpp entry.cpp findings.cpp flags.cpp inputs.cpp judge.cpp kept.cpp nvcc.cpp
  process.cpp triton.cpp watch.cpp)
