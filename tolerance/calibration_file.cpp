#include <opdiff/tolerance/calibration.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/toml.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff {
namespace {

constexpr std::string_view format_name = "opdiff-tolerance";
constexpr int format_version = 1;
constexpr double largest_factor = 0x1p20;

std::string table_text(std::string_view name, const Settings& settings) {
  std::string text = fmt::format("\n[{}]\n", name);
  for (const auto& [key, value] : settings) {
    const bool is_bare = key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
    text += fmt::format("{} = {}\n", is_bare ? key : quoted_for_toml(key), quoted_for_toml(value));
  }
  return text;
}

class Reader : public TomlReader {
 public:
  ToleranceFile read(const toml::table& root) {
    ToleranceFile file;
    std::string format;
    std::string version = "none";
    each("the file", root, [&](const std::string& key, const toml::node& node) {
      if (key == "format") format = lower_case(text_of(key, node));
      if (key == "version") version = text_of(key, node);
    });
    line = 1;
    if (format != format_name) throw UsageError("opdiff calibrate did not write it");
    if (version != fmt::to_string(format_version)) {
      throw UsageError(fmt::format("it has version {}, and this opdiff reads version {}", version,
                                   format_version));
    }
    each("the file", root, [&](const std::string& key, const toml::node& node) {
      choose("key", key, {"format", "version", "method", "identity", "tolerance"});
      if (key == "method") file.method = settings_of(key, node);
      if (key == "identity") file.identity = settings_of(key, node);
      if (key != "tolerance") return;
      each(key, node, [&](const std::string& op, const toml::node& paths) {
        each(op, paths, [&](const std::string& path, const toml::node& table) {
          file.calibrations.push_back(calibration_of(op, find_path(path), table));
        });
      });
    });
    return file;
  }

 private:
  void each(const std::string& name, const toml::node& table, const Visit& visit) {
    if (!table.is_table()) throw UsageError(fmt::format("{} must be a table", name));
    TomlReader::each(*table.as_table(), visit);
  }

  static std::string text_of(const std::string& name, const toml::node& node) {
    if (const auto* whole = node.as_integer()) return fmt::to_string(whole->get());
    if (const auto* text = node.as_string()) return text->get();
    throw UsageError(fmt::format("{} takes a text in quotes", name));
  }

  static double number_of(const std::string& name, const toml::node& node, double most) {
    const double number = node.value<double>().value_or(-1);
    if (number >= 0 && number <= most) return number;
    throw UsageError(fmt::format("{} takes a number from 0 to {}", name, most));
  }

  Settings settings_of(const std::string& name, const toml::node& table) {
    Settings settings;
    each(name, table, [&](const std::string& key, const toml::node& node) {
      settings.push_back({key, text_of(key, node)});
    });
    return settings;
  }

  Widening widening_of(const std::string& family, const toml::node& table) {
    Widening widening{family, -1, -1};
    each(family, table, [&](const std::string& key, const toml::node& node) {
      choose("key", key, {"elements", "gains", "cases", "typical_error", "largest_error"});
      if (key == "elements") widening.elements = number_of(key, node, largest_factor);
      if (key == "gains") widening.gains = number_of(key, node, largest_factor);
    });
    if (std::min(widening.elements, widening.gains) < 0)
      throw UsageError(fmt::format("{} needs both elements and gains", family));
    return widening;
  }

  Calibration calibration_of(const std::string& op, const Path& path, const toml::node& table) {
    Calibration calibration{op, std::string(path.name)};
    each(calibration.path, table, [&](const std::string& key, const toml::node& node) {
      choose("key", key, {"basis", "diagnosis", "largest", "families"});
      if (key == "diagnosis") calibration.diagnosis = text_of(key, node);
      if (key == "largest") calibration.largest = settings_of(key, node);
      if (key == "basis") {
        calibration.basis = lower_case(text_of(key, node));
        if (find_path(calibration.basis).storage != path.storage)
          throw UsageError(
              fmt::format("{} has other inputs than {}", calibration.basis, path.name));
      }
      if (key != "families") return;
      each(key, node, [&](const std::string& family, const toml::node& entry) {
        calibration.families.push_back(widening_of(family, entry));
      });
    });
    point_at(table);
    if (calibration.basis.empty() || calibration.families.empty())
      throw UsageError(fmt::format("{} on {} needs a basis and its families", op, path.name));
    return calibration;
  }
};

}  // namespace

std::string to_toml(const ToleranceFile& file) {
  std::string text = fmt::format(
      "# Written by opdiff calibrate, and applied with --tolerance FILE. Each limit is the wider "
      "of\n"
      "# the built-in one and the basis path's times a factor: elements for each element's "
      "allowance,\n"
      "# gains for each row's gain. Errors are rms, relative to the fp64 result, and are not "
      "applied.\n"
      "format = \"{}\"\nversion = {}\n",
      format_name, format_version);
  for (const Calibration& each : file.calibrations) {
    const std::string name = fmt::format("tolerance.{}.{}", each.op, each.path);
    text += table_text(name, {{"basis", each.basis}, {"diagnosis", each.diagnosis}});
    for (const auto& [size, value] : each.largest)
      text += fmt::format("largest.{} = {}\n", size, value);
    text += fmt::format("\n[{}.families]\n", name);
    for (const Widening& family : each.families) {
      text += fmt::format(
          "{:<14} = {{ elements = {:.3g}, gains = {:.3g}, cases = {}, typical_error = {:.1e}, "
          "largest_error = {:.1e} }}\n",
          family.family, family.elements, family.gains, family.cases, family.typical_error,
          family.largest_error);
    }
  }
  return text + table_text("method", file.method) + table_text("identity", file.identity);
}

ToleranceFile read_tolerance_file(const std::filesystem::path& file) {
  Reader reader;
  ToleranceFile contents;
  reader.parse(file, read_file(file, 1 << 20),
               [&](const toml::table& root) { contents = reader.read(root); });
  return contents;
}

}  // namespace opdiff
