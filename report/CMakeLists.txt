opdiff_folder(report
  SOURCES document.cpp drawing.cpp html.cpp json.cpp json_reader.cpp junit.cpp page.cpp text.cpp
  ABOVE identity
  USES nlohmann_json::nlohmann_json pugixml::pugixml)
