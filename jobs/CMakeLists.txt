opdiff_folder(jobs
  SOURCES exchange/check.cpp exchange/export.cpp exchange/manifest.cpp recording/file.cpp
          recording/recording.cpp selftest/rivals.cpp selftest/scoreboard.cpp selftest/selftest.cpp
  ABOVE check
  USES nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
foreach(job gate quality regression trace)
  add_subdirectory(${job})
endforeach()
