#include <opdiff/ops/fields.h>

#include <opdiff/ops/number.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

namespace opdiff {
namespace {

constexpr std::string_view absent = "none";

template <class Number>
bool parse_whole_text(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

// Kernels take their scalars as fp32.
double parse_number(std::string_view name, std::string_view text) {
  double value = 0;
  if (!parse_whole_text(text, value) || (value != 0 && !std::isnormal(static_cast<float>(value)))) {
    throw UsageError(fmt::format("{} must be a number in the range of fp32, not '{}'", name, text));
  }
  return value + 0.0;  // -0 is 0
}

template <class Type, class Parse>
Field plain_field(std::string_view name, Type& value, std::string_view meaning, Parse parse) {
  return {name,
          Field::Role::option,
          meaning,
          {},
          [&value, parse](std::string_view text) { value = parse(text); },
          [&value] { return Value(value); }};
}

template <class Type, class Parse>
Field optional_field(std::string_view name, std::optional<Type>& value, std::string_view meaning,
                     const Parse& parse) {
  return {name,
          Field::Role::option,
          meaning,
          {},
          [&value, parse](std::string_view text) {
            value = text == absent ? std::nullopt : std::optional<Type>(parse(text));
          },
          [&value] { return value ? Value(*value) : Value(); }};
}

}  // namespace

double parse_real(std::string_view name, std::string_view text, double least, double most) {
  double value = 0;
  if (parse_whole_text(text, value) && value >= least && value <= most) return value;
  throw UsageError(
      fmt::format("{} must be a number from {:g} to {:g}, not '{}'", name, least, most, text));
}

Index parse_integer(std::string_view name, std::string_view text, Index least, Index most) {
  Index value = 0;
  if (!parse_whole_text(text, value) || value < least || value > most) {
    throw UsageError(
        fmt::format("{} must be a whole number from {} to {}, not '{}'", name, least, most, text));
  }
  return value;
}

Field size_field(std::string_view name, Index& value) {
  Field size = field(name, value, 1, "");
  size.role = Field::Role::size;
  return for_any_kernel(size);
}

Field for_any_kernel(Field field) {
  field.needs_claim = false;
  return shown_by_inputs(std::move(field));
}

Field shown_by_inputs(Field field, std::string_view with) {
  field.shown_with = with;
  field.shown_by_inputs = true;
  return field;
}

Field adding(std::vector<std::string_view> inputs, Field field) {
  field.adds = std::move(inputs);
  return field;
}

Field field(std::string_view name, Index& value, Index least, std::string_view meaning) {
  return plain_field(name, value, meaning, [=](std::string_view text) {
    return parse_integer(name, text, least, largest_size);
  });
}

Field field(std::string_view name, std::optional<Index>& value, std::string_view meaning) {
  return optional_field(name, value, meaning, [=](std::string_view text) {
    return parse_integer(name, text, 1, largest_size);
  });
}

Field field(std::string_view name, double& value, std::string_view meaning) {
  return plain_field(name, value, meaning,
                     [=](std::string_view text) { return parse_number(name, text); });
}

Field field(std::string_view name, std::optional<double>& value, std::string_view meaning) {
  return optional_field(name, value, meaning,
                        [=](std::string_view text) { return parse_number(name, text); });
}

Field field(std::string_view name, bool& value, std::string_view meaning) {
  return choice_field(name, value, {"false", "true"}, meaning);
}

Field field(std::string_view name, std::optional<DType>& value, std::string_view meaning,
            const std::vector<DType>& choices) {
  std::vector<std::string_view> names(choices.size());
  std::ranges::transform(choices, names.begin(), [](DType dtype) { return name_of(dtype); });
  Field result = optional_field(name, value, meaning, [=](std::string_view text) {
    return choices[choose(name, text, names)];
  });
  result.choices = names;
  return result;
}

Field padding_field(Index& pad) {
  return shown_by_inputs(field("pad", pad, 0, "unused elements between rows, more in each tensor"));
}

void read_fields(std::string_view op, const Settings& settings, const std::vector<Field>& fields) {
  const std::string what = std::string(op) + " setting";
  for (const auto& [name, value] : settings) choose_named(what, name, fields).parse(value);
  for (const Field& field : fields) {
    if (field.role == Field::Role::option) continue;
    if (std::ranges::find(settings, field.name, &Setting::name) != settings.end()) continue;
    throw UsageError(field.choices.empty()
                         ? fmt::format("{} needs the size {}", op, field.name)
                         : fmt::format("{} needs {}; choose from: {}", op, field.name,
                                       fmt::join(field.choices, ", ")));
  }
}

Settings write_fields(const std::vector<Field>& fields, const std::vector<Field>& defaults) {
  Settings settings;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Value value = fields[i].get();
    if (fields[i].role != Field::Role::option || value != defaults[i].get()) {
      settings.push_back({std::string(fields[i].name), to_text(value)});
    }
  }
  return settings;
}

Arguments arguments_of(const std::vector<Field>& fields) {
  Arguments arguments;
  for (const Field& field : fields)
    arguments.all.push_back(
        {std::string(field.name), field.get(), field.role == Field::Role::size});
  return arguments;
}

}  // namespace opdiff
