target_sources(opdiff_jobs PRIVATE timing.cpp)
