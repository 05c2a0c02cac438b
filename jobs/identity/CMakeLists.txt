target_sources(opdiff_jobs PRIVATE describe.cpp diff.cpp)
