opdiff_folder(identity
  SOURCES elf.cpp facts.cpp host.cpp loaded.cpp
  ABOVE core
  USES nlohmann_json::nlohmann_json)
target_compile_definitions(opdiff_identity PRIVATE OPDIFF_VERSION="${PROJECT_VERSION}")
add_subdirectory(jit)
