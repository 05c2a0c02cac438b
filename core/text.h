// Text as people save it.
#pragma once

#include <string>
#include <string_view>

namespace opdiff {

std::string replaced(std::string_view text, std::string_view from, std::string_view to);

bool is_utf8(std::string_view bytes);
/// UTF-8 with no NUL.
bool is_text(std::string_view bytes);

/// UTF-16 with a byte order mark, as Notepad, Excel and PowerShell write it, becomes UTF-8. Any
/// other bytes stay as they are. Throws `UsageError` if it is broken.
std::string from_utf16(std::string bytes);

/// The same for Windows-1252, in which Excel writes its plain CSV, if nothing in it is UTF-8.
std::string from_windows(std::string bytes);

/// One spelling for all that differ in letter case, or in how an accent is encoded.
std::string folded(const std::string& text);

}  // namespace opdiff
