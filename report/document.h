#pragma once

#include <opdiff/core/document.h>
#include <opdiff/report/text.h>

namespace opdiff {

std::string to_text(const Document& document, Colour colour = Colour::off);
/// A test suite for each part that has checks.
std::string to_junit(const Document& document);
/// One page that needs no other file, and prints well.
std::string to_html(const Document& document);

}  // namespace opdiff
