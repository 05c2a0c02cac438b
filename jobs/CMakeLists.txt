opdiff_folder(jobs
  SOURCES exchange/check.cpp exchange/export.cpp exchange/manifest.cpp recording/file.cpp
          recording/recording.cpp selftest/rivals.cpp selftest/scoreboard.cpp selftest/selftest.cpp
          shards/shards.cpp signoff/accuracy.cpp signoff/calibrate.cpp signoff/fit.cpp
          signoff/migration.cpp signoff/record.cpp signoff/sheet.cpp signoff/signoff.cpp
          signoff/slips.cpp signoff/study.cpp signoff/subject.cpp signoff/verify.cpp
  ABOVE check report
  USES nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
foreach(job gate identity quality regression trace)
  add_subdirectory(${job})
endforeach()
