#include <opdiff/report/drawing.h>

#include <opdiff/report/page.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace opdiff {
namespace {

constexpr double width = 460;
constexpr double height = 240;
constexpr double margin = 22;
constexpr const char* within = "#b7d7c2";
constexpr const char* doubtful = "#f2c14e";
constexpr const char* beyond = "#d1342f";

void set(pugi::xml_node node, const char* name, double value) {
  node.append_attribute(name) = fmt::format("{:.5g}", value).c_str();
}

pugi::xml_node add_figure(pugi::xml_node parent, const std::string& title,
                          const std::string& legend) {
  pugi::xml_node figure = add_element(parent, "figure");
  add_element(figure, "h4", title);
  pugi::xml_node svg = add_element(figure, "svg");
  svg.append_attribute("viewBox") =
      fmt::format("{0} 0 {1} {2}", -margin, width + margin, height + margin).c_str();
  svg.append_attribute("role") = "img";
  svg.append_attribute("aria-label") = title.c_str();
  add_element(figure, "figcaption", legend);
  return svg;
}

void add_box(pugi::xml_node svg, double x, double y, double across, double down,
             const char* colour) {
  pugi::xml_node box = svg.append_child("rect");
  for (const auto& [name, value] :
       {std::pair("x", x), {"y", y}, {"width", across}, {"height", down}})
    set(box, name, value);
  box.append_attribute("fill") = colour;
}

pugi::xml_node add_label(pugi::xml_node svg, double x, double y, const std::string& text) {
  pugi::xml_node label = add_element(svg, "text", text);
  set(label, "x", x);
  set(label, "y", y);
  return label;
}

/// Runs of one colour are one box. A null colour is the background.
void add_cells(pugi::xml_node svg, const Picture& picture,
               const std::function<const char*(Index)>& colour_of) {
  const Index rows = std::ssize(picture.cells) / picture.columns;
  const double across = width / static_cast<double>(picture.columns);
  const double down = height / static_cast<double>(rows);
  add_box(svg, 0, 0, width, height, "#f1f3f5");
  for (Index start = 0, end = 0; start < std::ssize(picture.cells); start = end) {
    const char* colour = colour_of(start);
    for (end = start + 1; end % picture.columns != 0 && colour_of(end) == colour;) ++end;
    const Index row = start / picture.columns;
    if (colour != nullptr)
      add_box(svg, static_cast<double>(start % picture.columns) * across,
              static_cast<double>(row) * down, static_cast<double>(end - start) * across, down,
              colour);
  }
  add_label(svg, width / 2, height + 16, picture.columns_are + " →");
  if (!picture.rows_are.empty())
    add_label(svg, -height / 2, -8, "← " + picture.rows_are).append_attribute("transform") =
        "rotate(-90)";
}

const char* colour_of_error(double ratio, double limit) {
  if (ratio > limit) return beyond;
  if (ratio > 1) return doubtful;
  return ratio > 0 ? within : nullptr;
}

}  // namespace

pugi::xml_node add_element(pugi::xml_node parent, const char* tag, const std::string& text,
                           const char* style_class) {
  pugi::xml_node element = parent.append_child(tag);
  if (!text.empty()) element.text() = printable(text).c_str();
  if (style_class != nullptr) element.append_attribute("class") = style_class;
  return element;
}

void draw_error_map(pugi::xml_node parent, const Picture& errors, double limit) {
  add_cells(add_figure(parent, "Error over " + errors.title,
                       "The worst in each cell. Green is within the allowance, yellow past it, and "
                       "red past the limit for one element."),
            errors, [&](Index i) { return colour_of_error(errors.cells[i], limit); });
}

void draw_histogram(pugi::xml_node parent, const std::vector<Index>& bins, double limit) {
  const pugi::xml_node svg = add_figure(parent, "Elements by their error, in allowances",
                                        "The lines are the limits, and heights are logarithmic. "
                                        "The grey bar has no error beyond the final rounding.");
  const double across = width / static_cast<double>(bins.size());
  const double unit = (height - 36) / std::log1p(static_cast<double>(std::ranges::max(bins)));
  const auto edge_of = [&](double ratio) {
    return (std::log2(ratio) - Illustration::first_exponent + 2) * across;
  };
  for (Index bin = 0; bin < std::ssize(bins); ++bin) {
    const double top = std::ldexp(1.0, static_cast<int>(bin) - 1 + Illustration::first_exponent);
    const double bar = unit * std::log1p(static_cast<double>(bins[bin]));
    add_box(svg, edge_of(top) - across, height - bar, across - 1, bar,
            bin == 0 ? "#c9ced4" : colour_of_error(top, limit));
    if (bins[bin] == std::ranges::max(bins))
      add_label(svg, edge_of(top) - (across / 2), height - bar - 4, fmt::to_string(bins[bin]));
  }
  add_box(svg, 0, height, width, 1, "#57606a");
  for (const double tick : {0.125, 1.0, 8.0, 128.0, 4096.0})
    add_label(svg, edge_of(tick), height + 16, fmt::to_string(tick));
  for (const auto& [ratio, name] : {std::pair(1.0, "rms"), {limit, "peak"}}) {
    add_box(svg, edge_of(ratio) - 1, 16, 1, height - 16, "#1f2328");
    add_label(svg, edge_of(ratio), 11, name);
  }
}

void draw_plot(pugi::xml_node parent, const Plot& plot) {
  constexpr double left = 16;
  const auto is_drawn = [](double value) { return value > 0 && std::isfinite(value); };
  double bottom = 300;
  double top = -300;
  for (const auto* series : {&plot.values, &plot.ceiling}) {
    for (const double value : *series) {
      if (!is_drawn(value)) continue;
      bottom = std::min(bottom, std::floor(std::log10(value)));
      top = std::max(top, std::floor(std::log10(value)) + 1);
    }
  }
  if (top < bottom) return;
  const pugi::xml_node svg = add_figure(parent, plot.title, plot.legend);
  const auto y_of = [&](double value) {
    return 8 + ((height - 8) * std::clamp((top - std::log10(value)) / (top - bottom), 0.0, 1.0));
  };
  const double across = (width - left) / static_cast<double>(plot.places.size());
  const auto x_of = [&](Index place) { return left + (static_cast<double>(place) * across); };
  for (Index i = 0; i < std::ssize(plot.ceiling); ++i) {
    if (is_drawn(plot.ceiling[i]))
      add_box(svg, x_of(i), y_of(plot.ceiling[i]), across, height - y_of(plot.ceiling[i]), within);
  }
  const int step = 1 + static_cast<int>((top - bottom) / 8);
  for (auto decade = static_cast<int>(top); decade >= bottom; decade -= step) {
    add_box(svg, left, y_of(std::pow(10, decade)), width - left, 0.5, "#afb8c1");
    add_label(svg, -4, y_of(std::pow(10, decade)) + 4, fmt::format("1e{}", decade));
  }
  for (Index i = 0; i < std::ssize(plot.values); ++i) {
    if (!(plot.values[i] >= 0)) continue;
    const bool is_past = i < std::ssize(plot.ceiling) && plot.values[i] > plot.ceiling[i];
    add_box(svg, x_of(i), y_of(plot.values[i]) - 1.5, std::max(across, 1.5), 3,
            is_past ? beyond : "#1f4e8c");
    add_element(svg.last_child(), "title",
                fmt::format("{}: {:.3g}", plot.places.at(i), plot.values[i]));
  }
  const auto name = [&](Index place, double y) {
    const double x = x_of(place) + (across / 2);
    add_label(svg, x, y, fmt::format("{:.36}", plot.places.at(place))).append_attribute("style") =
        x < width / 2 ? "text-anchor: start" : "text-anchor: end";
  };
  name(0, height + 16);
  if (plot.places.size() > 1) name(std::ssize(plot.places) - 1, height + 16);
  if (!plot.marked) return;
  add_box(svg, x_of(*plot.marked) + (across / 2), 8, 1, height - 8, beyond);
  name(*plot.marked, 22);
}

void draw_values(pugi::xml_node parent, const Picture& values, const Picture& other, bool marks) {
  const pugi::xml_node svg = add_figure(
      parent, values.title,
      marks ? "Red should not be there, yellow is missing, and violet has the wrong value."
            : "Dark is above 0, light below, and grey is 0.");
  add_cells(svg, values, [&](Index i) -> const char* {
    const float own = values.cells[i];
    const float right = other.cells[i];
    if (marks && own == 0 && right != 0) return doubtful;
    if (marks && own != 0 && right == 0) return beyond;
    if (marks && !(std::abs(own - right) <= std::abs(right) / 4)) return "#7a52b3";
    if (own == 0) return nullptr;
    return own > 0 ? "#1f4e8c" : "#7fb0e8";
  });
}

}  // namespace opdiff
