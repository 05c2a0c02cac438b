// The pictures of the HTML page, as SVG. Internal.
#pragma once

#include <opdiff/core/document.h>

#include <pugixml.hpp>

namespace opdiff {

pugi::xml_node add_element(pugi::xml_node parent, const char* tag, const std::string& text = "",
                           const char* style_class = nullptr);

/// Errors within the allowance are pale, and those past `limit` red.
void draw_error_map(pugi::xml_node parent, const Picture& errors, double limit);
void draw_histogram(pugi::xml_node parent, const std::vector<Index>& bins, double limit);
/// With `marks`, cells that differ much from `other`'s stand out.
void draw_values(pugi::xml_node parent, const Picture& values, const Picture& other, bool marks);
void draw_plot(pugi::xml_node parent, const Plot& plot);

}  // namespace opdiff
