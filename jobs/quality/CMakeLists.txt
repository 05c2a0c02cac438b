target_sources(opdiff_jobs PRIVATE
  allowance.cpp cells.cpp document.cpp header.cpp json_scores.cpp names.cpp quality.cpp sources.cpp
  table.cpp welch.cpp)
target_link_libraries(opdiff_jobs PRIVATE opdiff_eigen)
