#include <opdiff/ops/statement.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>

namespace opdiff {
namespace {

constexpr std::size_t most_values = 10000;

constexpr std::array own_names = {
    "path",      "multiple_of",   "where",   "max_shapes", "axes",   "strided",   "inplace",
    "alignment", "deterministic", "timeout", "framework",  "device", "invariant", "far"};

/// An entry with no values takes the name out.
void replace(Sweep& sweep, Range range) {
  std::erase_if(sweep, [&](const Range& old) { return old.name == range.name; });
  if (!range.values.empty() || range.multiple_of != 1) sweep.push_back(std::move(range));
}

/// With true or false, inplace is an operator's option. With names, it is a layout.
bool is_inplace_option(const Range& entry) {
  return entry.name == "inplace" &&
         (contains(entry.values, "true") || contains(entry.values, "false"));
}

/// Names, however they are parted: "n k", "n,k" or "[n, k]".
std::vector<std::string> names_in(const std::vector<std::string>& values) {
  return split(lower_case(fmt::to_string(fmt::join(values, ","))), " ,[]\"'");
}

struct Condition {
  std::string left;
  std::string sign;
  std::string right;

  explicit Condition(const std::string& text) {
    const std::vector<std::string> sides = split(text, "<>=!");
    if (sides.size() == 2 && text.starts_with(sides[0]) && text.ends_with(sides[1])) {
      left = sides[0];
      right = sides[1];
      sign = text.substr(left.size(), text.size() - left.size() - right.size());
    }
    if (!contains(std::array{"==", "!=", "<=", ">=", "<", ">"}, sign)) {
      throw UsageError(
          fmt::format("where takes comparisons such as q_len==kv_len or dim<=256, not '{}'", text));
    }
  }

  [[nodiscard]] bool holds(const Arguments& arguments) const {
    const auto value = [&](const std::string& side) {
      return side[0] >= '0' && side[0] <= '9'
                 ? parse_integer("a number in where", side, 0, largest_size)
                 : arguments.size(side);
    };
    const Index a = value(left);
    const Index b = value(right);
    if (sign == "!=") return a != b;
    return (a == b && sign.size() == 2) || (a < b && sign[0] == '<') || (a > b && sign[0] == '>');
  }
};

}  // namespace

const std::string& only_value(const Range& entry) {
  if (entry.values.size() != 1) {
    throw UsageError(
        fmt::format("{} takes one value, not '{}'", entry.name, fmt::join(entry.values, ",")));
  }
  return entry.values[0];
}

std::string setting_named_by(const Range& entry) {
  std::string name = lower_case(entry.name);
  const std::string first = name.substr(0, name.find('.'));
  if (name.starts_with("multiple_of.")) return name.substr(first.size() + 1);
  return contains(own_names, first) && !is_inplace_option(entry) ? "" : name;
}

void Statement::set(Range entry) {
  entry.name = lower_case(entry.name);
  const std::string& name = entry.name;
  if (entry.values.empty()) throw UsageError(fmt::format("{} is given no value", name));
  if (entry.values.size() > most_values)
    throw UsageError(fmt::format("{} can have {} values at most", name, most_values));
  const auto whole = [&](Index most) { return parse_integer(name, only_value(entry), 1, most); };
  const auto after = [&](std::string_view prefix) { return name.substr(prefix.size()); };

  if (name == "path") {
    for (const std::string& path : entry.values) find_path(path);
    paths = entry.values;
  } else if (name.starts_with("multiple_of.")) {
    replace(multiples, {after("multiple_of."), {}, whole(1 << 20)});
  } else if (name == "multiple_of") {
    throw UsageError("multiple_of needs the name of a size, as in multiple_of.k=16");
  } else if (name == "where") {
    conditions.clear();
    for (const std::string& text : split(fmt::to_string(fmt::join(entry.values, ",")), ",")) {
      conditions.push_back(fmt::to_string(fmt::join(split(text, " "), "")));
      const Condition checked(conditions.back());
    }
  } else if (name == "max_shapes") {
    max_shapes = whole(largest_size);
  } else if (name == "axes") {
    replace(layout.axes, {"", names_in(entry.values)});
  } else if (name.starts_with("axes.")) {
    for (const std::string& tensor : names_in({after("axes.")}))
      replace(layout.axes, {tensor, names_in(entry.values)});
  } else if (name == "strided") {
    layout.strided = names_in(entry.values);
    std::erase(layout.strided, "false");
  } else if (name == "inplace" && !is_inplace_option(entry)) {
    layout.inplace = names_in(entry.values);
  } else if (name == "alignment") {
    layout.alignment = whole(256);
    if (!std::has_single_bit(static_cast<std::uint64_t>(layout.alignment)))
      throw UsageError(fmt::format("alignment must be a power of two, not {}", layout.alignment));
  } else if (name == "deterministic") {
    deterministic = choose(name, only_value(entry), {"false", "true"}) == 1;
  } else if (name == "invariant" || name == "far") {
    (name == "far" ? far : invariant) = choose(name, only_value(entry), {"false", "true"}) == 1;
  } else if (name == "timeout") {
    field("timeout", timeout, "").parse(only_value(entry));
    if (timeout <= 0) throw UsageError("timeout must be a number of seconds above 0");
  } else if (name == "framework") {
    choose(name, only_value(entry), {"torch", "numpy"});
    framework = entry.values[0];
  } else if (name == "device") {
    device = only_value(entry);
  } else {
    replace(sweep, entry);
  }
  replace(entries, std::move(entry));
}

void Statement::add_shapes(const Sweep& lists) {
  constexpr std::size_t most_shapes = 10000;
  std::vector<Settings> product(1);
  for (const Range& list : lists) {
    if (list.values.empty()) throw UsageError(fmt::format("{} is given no value", list.name));
    if (shapes.size() + (product.size() * list.values.size()) > most_shapes)
      throw UsageError(fmt::format("an operator can have {} shapes at most", most_shapes));
    std::vector<Settings> longer;
    for (const std::string& value : list.values) {
      for (const Settings& shape : product) assign(longer.emplace_back(shape), list.name, value);
    }
    product = std::move(longer);
  }
  shapes.insert(shapes.end(), product.begin(), product.end());
}

void Statement::merge(const Statement& other) {
  for (const Range& entry : other.entries) set(entry);
  shapes.insert(shapes.end(), other.shapes.begin(), other.shapes.end());
  if (other.where) where = other.where;
}

void Statement::validate(const Definition& definition) const {
  std::vector<std::string_view> names;
  std::vector<std::string_view> sizes;
  for (const FieldDescription& field : definition.fields) {
    names.push_back(field.name);
    if (field.role == Field::Role::size) sizes.push_back(field.name);
  }
  const std::string what = definition.name + " setting";
  for (const Settings& shape : shapes) {
    for (const Setting& setting : shape) choose(what, setting.name, names);
  }
  for (const std::string_view name : own_names) {
    if (!contains(names, name)) names.push_back(name);
  }
  for (const Range& range : sweep) {
    if (range.name == "inplace" && definition.find(range.name) == nullptr)
      throw UsageError("inplace takes the names of the inputs that hold results");
    choose(what, range.name, names);
  }
  for (const Range& range : multiples) choose("size in multiple_of", range.name, sizes);
}

Sweep Statement::multiples_for(const Definition& definition, const Case& c) const {
  Sweep all = multiples;
  if (layout.alignment == 0) return all;
  for (Range& range : layout.multiples(layout.arrange(definition.signature(c), c))) {
    if (find_named(c.settings, range.name) != nullptr) all.push_back(std::move(range));
  }
  return all;
}

std::string Statement::objection(const Definition& definition, const Case& c) const {
  for (const Range& range : multiples_for(definition, c)) {
    const std::string& size = choose_named("size", range.name, c.settings).value;
    if (parse_integer(range.name, size, 1, largest_size) % range.multiple_of != 0)
      return fmt::format("{} must be a multiple of {}, not {}", range.name, range.multiple_of,
                         size);
  }
  for (const Range& range : sweep) {
    const FieldDescription* field = definition.find(range.name);
    if (field == nullptr || field->role != Field::Role::size) continue;
    const auto number = [&](const std::string& text) {
      return parse_integer(range.name, text, 1, largest_size);
    };
    const std::string& size = choose_named("size", range.name, c.settings).value;
    if (!contains(range.values, size) && !contains(range.values, number(size), number))
      return fmt::format("{} must be {}, not {}", range.name, fmt::join(range.values, " or "),
                         size);
  }
  if (conditions.empty() && !where) return "";
  const Arguments arguments = definition.arguments(c.settings);
  for (const std::string& condition : conditions) {
    if (!Condition(condition).holds(arguments)) return condition + " must hold";
  }
  return !where || where(arguments) ? "" : "where must hold";
}

Statement parse_statement(std::string_view text) {
  // A word with no equals sign goes on with the value before it, as in "axes.b=n k".
  std::vector<std::string> texts;
  Statement statement;
  for (const std::string& word : split(text, " \t\r\n")) {
    if (word.find('=') != std::string::npos) {
      texts.push_back(word);
    } else if (!texts.empty()) {
      texts.back() += (texts.back().ends_with(',') ? "" : " ") + word;
    } else if (statement.op.empty()) {
      statement.op = word;
    } else {
      parse_setting(word);
    }
  }
  for (Range& entry : parse_sweep(texts)) statement.set(std::move(entry));
  return statement;
}

std::vector<std::string> words_of(const Sweep& entries) {
  std::vector<std::string> words;
  words.reserve(entries.size());
  for (const Range& entry : entries)
    words.push_back(fmt::format("{}={}", entry.name, fmt::join(entry.values, ",")));
  return words;
}

}  // namespace opdiff
