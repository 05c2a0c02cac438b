opdiff_folder(jobs
  SOURCES recording/file.cpp recording/recording.cpp
  ABOVE check
  USES nlohmann_json::nlohmann_json)
