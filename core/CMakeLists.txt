opdiff_folder(core
  SOURCES convert.cpp errors.cpp finding.cpp format.cpp hash.cpp random.cpp report.cpp simd.cpp
          tensor.cpp threads.cpp values.cpp view.cpp
  USES hwy::hwy TBB::tbb)
target_include_directories(opdiff_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
