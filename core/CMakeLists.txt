opdiff_folder(core
  SOURCES child.cpp convert.cpp disk.cpp document.cpp errors.cpp finding.cpp float_mode.cpp
          format.cpp hash.cpp json.cpp limits.cpp random.cpp report.cpp sha256.cpp shard.cpp
          simd.cpp tensor.cpp text.cpp threads.cpp values.cpp view.cpp
  USES hwy::hwy nlohmann_json::nlohmann_json OpenSSL::Crypto TBB::tbb ${CMAKE_DL_LIBS}
       Iconv::Iconv ${UTF8PROC_LIBRARY})
target_include_directories(opdiff_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})

add_executable(opdiff-keeper keeper.cpp)
opdiff_install(opdiff-keeper ${OPDIFF_LIBRARY_FOLDER})
add_dependencies(opdiff_modules opdiff-keeper)
