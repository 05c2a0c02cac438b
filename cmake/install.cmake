# The CMake package: opdiff::opdiff, opdiff::gtest and opdiff::plugin.

include(CMakePackageConfigHelpers)

install(TARGETS opdiff_library opdiff_gtest opdiff_plugin EXPORT opdiff
        DESTINATION ${OPDIFF_LIBRARY_FOLDER})
install(EXPORT opdiff NAMESPACE opdiff:: FILE opdiff-targets.cmake DESTINATION lib/cmake/opdiff)
write_basic_package_version_file(opdiff-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/opdiff-config.cmake ${PROJECT_BINARY_DIR}/opdiff-config-version.cmake
        DESTINATION lib/cmake/opdiff)
