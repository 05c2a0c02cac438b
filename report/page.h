// What the HTML pages share. Internal.
#pragma once

#include <opdiff/core/report.h>

#include <pugixml.hpp>

namespace opdiff {

/// A page whose heading is the title and the verdict. Gives its body.
pugi::xml_node start_page(pugi::xml_document& page, const std::string& title, Verdict verdict);
std::string page_text(const pugi::xml_document& page);

/// A list of names and values, without the empty values.
void add_facts(pugi::xml_node parent, const Settings& facts);

/// With U+FFFD for bytes that are not UTF-8, and for the control characters that would drive a
/// terminal or break XML.
std::string printable(std::string_view text);

}  // namespace opdiff
