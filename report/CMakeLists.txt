opdiff_folder(report
  SOURCES drawing.cpp html.cpp json.cpp junit.cpp text.cpp
  ABOVE core
  USES nlohmann_json::nlohmann_json pugixml::pugixml)
