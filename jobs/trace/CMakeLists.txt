target_sources(opdiff_jobs PRIVATE align.cpp band.cpp bare.cpp calls.cpp compare.cpp document.cpp
               elements.cpp exact.cpp explain.cpp logits.cpp mapping.cpp measure.cpp names.cpp
               pattern.cpp rotary.cpp sample.cpp source.cpp)
target_link_libraries(opdiff_jobs PRIVATE opdiff_eigen)
