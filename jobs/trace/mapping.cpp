#include <opdiff/jobs/trace/mapping.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/toml.h>

#include <fmt/format.h>

#include <numeric>

namespace opdiff::trace {
namespace {

constexpr Index format_version = 1;
constexpr std::size_t largest_file = 1 << 20;
constexpr std::size_t most_axes = 8;

/// Each {word} and * of a pattern.
std::vector<std::string> holes_of(std::string_view pattern) {
  std::vector<std::string> holes;
  for (std::size_t at = pattern.find_first_of("{*"); at != std::string_view::npos;
       at = pattern.find_first_of("{*", at + holes.back().size())) {
    const std::size_t end = pattern[at] == '*' ? at : pattern.find('}', at);
    if (end == std::string_view::npos)
      throw UsageError(fmt::format("'{}' has a {{ that is not closed", pattern));
    holes.emplace_back(pattern.substr(at, end + 1 - at));
  }
  if (std::ranges::count(holes, "*") > 2)
    throw UsageError(fmt::format("'{}' has more than two *", pattern));
  return holes;
}

class Reader : public TomlReader {
 public:
  Mapping read(const toml::table& root) {
    Mapping mapping;
    each(root, [&](const std::string& name, const toml::node& node) {
      choose("key", name, {"version", "precision", "ignore", "order", "tensor"});
      if (name == "version" && scalar_text(node) != fmt::to_string(format_version))
        throw UsageError(fmt::format("this opdiff reads version {} only", format_version));
      if (name == "precision") mapping.precision = lower_case(text_of(name, node));
      if (name == "ignore") mapping.ignore = texts_of(name, node);
      if (name == "order") mapping.order = texts_of(name, node);
      if (name != "tensor") return;
      if (!node.is_array_of_tables()) throw UsageError("each tensor starts with a line [[tensor]]");
      for (const toml::node& table : *node.as_array())
        mapping.rules.push_back(read_rule(*table.as_table()));
    });
    return mapping;
  }

 private:
  static std::string text_of(const std::string& name, const toml::node& node) {
    if (!node.is_string()) throw UsageError(name + " takes text in quotes");
    holes_of(node.as_string()->get());
    return node.as_string()->get();
  }

  static std::vector<std::string> texts_of(const std::string& name, const toml::node& node) {
    if (!node.is_array()) return {text_of(name, node)};
    std::vector<std::string> texts;
    for (const toml::node& item : *node.as_array()) texts.push_back(text_of(name, item));
    return texts;
  }

  static Shape numbers_of(const std::string& name, const toml::node& node) {
    const toml::array* list = node.as_array();
    if (list == nullptr || !list->is_homogeneous<std::int64_t>() || list->size() > most_axes)
      throw UsageError(fmt::format("{} takes a list of up to {} whole numbers", name, most_axes));
    Shape numbers;
    for (const toml::node& item : *list) numbers.push_back(item.as_integer()->get());
    return numbers;
  }

  static void read_layout(const std::string& name, const Shape& numbers, Rearrangement& layout) {
    if (name == "channels") {
      if (numbers.size() != 2 || numbers[0] < 0 || numbers[1] <= numbers[0])
        throw UsageError("channels takes the first one, and one past the last");
      layout.channels = numbers;
    } else if (name == "reshape") {
      double count = 1;
      for (const Index size : numbers) count *= size == -1 ? 1 : std::max<Index>(size, 0);
      if (count < 1 || count > 0x1p40 || std::ranges::count(numbers, -1) > 1)
        throw UsageError("reshape takes sizes above 0, of which one may be -1");
      layout.reshape = numbers;
    } else {
      Shape axes(numbers.size());
      std::iota(axes.begin(), axes.end(), 0);
      if (!std::ranges::is_permutation(numbers, axes))
        throw UsageError("permute takes each axis once, counted from 0");
      layout.permute.assign(numbers.begin(), numbers.end());
    }
  }

  Rule read_rule(const toml::table& table) {
    Rule rule;
    each(table, [&](const std::string& name, const toml::node& node) {
      choose("key", name, {"reference", "target", "channels", "reshape", "permute"});
      if (name == "reference" || name == "target") {
        (name == "target" ? rule.target : rule.reference) = text_of(name, node);
      } else {
        read_layout(name, numbers_of(name, node), rule.rearrangement);
      }
    });
    point_at(table);
    if (rule.reference.empty()) throw UsageError("a tensor needs its name in the reference");
    if (rule.target.empty()) rule.target = rule.reference;
    if (std::ranges::count(rule.reference, '*') > 1)
      throw UsageError("a tensor takes one * at most");
    for (const std::string& hole : holes_of(rule.target)) {
      if (!contains(holes_of(rule.reference), hole))
        throw UsageError(fmt::format("the target has {}, and the reference does not", hole));
    }
    return rule;
  }
};

}  // namespace

Mapping read_mapping(const std::string& file) {
  Reader reader;
  Mapping mapping;
  reader.parse(file, read_file(file, largest_file),
               [&](const toml::table& root) { mapping = reader.read(root); });
  return mapping;
}

}  // namespace opdiff::trace
