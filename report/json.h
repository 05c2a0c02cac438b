#pragma once

#include <opdiff/core/report.h>

#include <filesystem>
#include <string>

namespace opdiff {

constexpr std::string_view report_format = "opdiff-report";
constexpr int report_version = 1;

/// The format is in docs/command-line.md.
std::string to_json(const Report& report);

/// All but the pictures and the distances. Throws `UsageError`, naming the file and the cause.
Report read_report(const std::filesystem::path& file);

}  // namespace opdiff
