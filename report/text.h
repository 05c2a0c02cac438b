#pragma once

#include <opdiff/core/report.h>

#include <string>

namespace opdiff {

enum class Colour : std::uint8_t { off, on };

/// Quoted for a POSIX shell, if need be.
std::string shell_word(std::string_view text);

/// "PASS", "FAIL" or "SKIP".
std::string mark_of(Verdict verdict, Colour colour);
/// The last line of a command's output.
std::string verdict_line(Verdict verdict, std::string_view summary, Colour colour);

/// The command that runs one case again, quoted for a POSIX shell.
std::string reproduce_line(const Report& report, const Section& section,
                           std::string_view case_text);

/// The message, the worst elements and where the wrong ones lie, a line each.
std::string finding_text(const Finding& finding, std::string_view indent);

/// One line for a section that passed; for one that failed, its causes as well.
std::string section_text(const Report& report, const Section& section, Colour colour);

/// What follows the sections: what was not covered, and the verdict.
std::string summary_text(const Report& report, Colour colour);

/// The sections and the summary, with no colour.
std::string to_text(const Report& report);

/// A bar that fits in 80 columns, without a line end.
std::string progress_text(std::string_view label, Index done, Index total);

}  // namespace opdiff
