// Triton's entries. Its key holds the source of the kernel and of what that calls, the globals that
// they name, Triton's own files, ptxas's version, the options, and the external libraries.
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/jit/entry.h>

#include <fmt/format.h>

#include <map>
#include <sstream>

namespace opdiff::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view group_prefix = "__grp__";

void add_once(Dependencies& files, const Dependency& file) {
  if (!contains(files, file)) files.push_back(file);
}

/// For each file, the lines that IR or PTX says it came from, as in loc("/kernels.py":4:1).
std::map<std::string, std::set<std::size_t>> places_in(const std::string& ir) {
  std::map<std::string, std::set<std::size_t>> places;
  for (std::size_t end = 0; (end = ir.find(".py\":", end + 1)) != std::string::npos;) {
    const std::size_t start = ir.rfind('"', end) + 1;
    places[ir.substr(start, end + 3 - start)].insert(std::strtoul(&ir[end + 5], nullptr, 10));
  }
  return places;
}

std::set<std::string> functions_at(const std::string& text, const std::set<std::size_t>& lines) {
  std::set<std::string> names;
  std::string name;
  std::istringstream stream(text);
  std::size_t number = 0;
  for (std::string line; std::getline(stream, line);) {
    const std::vector<std::string> words = split(line, " \t(");
    if (words.size() > 1 && words[0] == "def") name = words[1];
    if (lines.contains(++number) && !name.empty()) names.insert(name);
  }
  return names;
}

/// The loaded files that may define what is read from `owner`: a module, or a class of the user's.
std::vector<std::string> files_of(const std::string& owner, const Process& user) {
  std::vector<std::string> files;
  for (const std::string& file : user.sources) {
    const bool is_installed = file.find("/lib/python") != std::string::npos;
    const bool is_its =
        file.ends_with('/' + owner + ".py") || file.find('/' + owner + '/') != std::string::npos;
    if (file.find("/triton/language/") != std::string::npos || !fs::exists(file)) continue;
    if (is_its || (!is_installed && text_of(file).find("class " + owner) != std::string::npos))
      files.push_back(file);
  }
  return files;
}

/// A constant that is read as `module.NAME` or `Class.NAME` is compiled in, but its value is not in
/// the key.
void add_module_constants(Dependencies& files, const std::string& text, const std::string& function,
                          const Process& user) {
  const std::vector<std::string> all_words = split(text, " \t\r\n,.()");
  for (const std::string& word :
       split(definition_in(text, function), " \t\n()[]{},:=+-*/%<>&|^~!@")) {
    std::vector<std::string> names = split(word, ".");
    if (names.size() > 2 && names.back() == "value") names.pop_back();
    if (names.size() < 2) continue;
    const std::string& constant = names.back();
    std::string owner = names[names.size() - 2];
    for (std::size_t i = 2; i < all_words.size(); ++i) {
      if (all_words[i - 1] == "as" && all_words[i] == owner) owner = all_words[i - 2];
    }
    const auto add_definitions = [&](const std::string& file) {
      const std::string lines = definition_in(text_of(file), constant);
      if (!lines.empty() && lines.find("def " + constant) == std::string::npos)
        add_once(files, {file, constant});
      return !lines.empty();
    };
    const std::vector<std::string> owners = files_of(owner, user);
    if (owners.empty() || std::ranges::count_if(owners, add_definitions) > 0) continue;
    // It imports the constant from elsewhere.
    for (const std::string& file : user.sources) {
      if (file.find("/lib/python") == std::string::npos && fs::exists(file)) add_definitions(file);
    }
  }
}

void add_sources(Entry& entry, const std::string& ir, const Process& user) {
  for (const auto& [named, lines] : places_in(ir)) {
    // The key holds no path, so this process may have its own copy.
    const std::string tail = '/' + fs::path(named).filename().string();
    for (const std::string& file : user.sources) {
      if (user.sources.contains(named) ? file != named : !file.ends_with(tail)) continue;
      if (file.find("/triton/language/") != std::string::npos || !fs::exists(file)) continue;
      const std::string text = text_of(file);
      for (const std::string& function : functions_at(text, lines)) {
        add_once(entry.files, {file, function, "", true});
        add_module_constants(entry.files, text, function, user);
      }
    }
  }
}

void read_metadata(Entry& entry, const Json& json) try {
  entry.name = json.value("name", entry.binary.stem().string());
  entry.compiler = "Triton " + json.value("triton_version", "of unknown version");
  // The rest is what the compiler found, or is allowed, and not what it was told.
  static const std::vector<std::string> others = split(
      "hash name target triton_version extern_libs shared tmem_size tensordesc_meta "
      "global_scratch_size global_scratch_align profile_scratch_size profile_scratch_align "
      "supported_fp8_dtypes deprecated_fp8_dot_operand_dtypes allowed_dot_input_precisions",
      " ");
  for (const auto& [name, value] : json.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (!contains(others, name) && !value.is_null() && !text.empty())
      entry.flags.push_back(fmt::format("{}={}", name, text));
  }
  for (const Json& library : json.value("extern_libs", Json::array())) {
    if (library.is_array()) entry.files.push_back({library.at(1), "", "", true});
  }
  if (const Json file = json.value("ir_override", Json()); file.is_string())
    entry.files.push_back({fs::absolute(file.get<std::string>())});
} catch (const Json::exception& error) {
  throw UsageError(fmt::format("its metadata is damaged: {:.200}", error.what()));
}

}  // namespace

std::optional<Entry> read_triton_entry(const fs::path& folder, const Process& user) {
  // A key is 256 bits, in base 64, 32 or 16.
  if (!contains(std::vector<std::size_t>{32, 43, 52, 64}, folder.filename().string().size()))
    return {};
  for (const fs::path& file : fs::directory_iterator(folder)) {
    const auto sibling = [&](const char* extension) {
      return fs::path(file).replace_extension(extension);
    };
    const fs::path group = std::string(group_prefix) + sibling(".json").filename().string();
    if (!is_binary(file) || !fs::exists(folder / group)) continue;
    Entry entry = entry_of(Cache::triton, file);
    entry.born = times_of(file).written;
    read_metadata(entry, parse_json(text_of(sibling(".json"))));
    const fs::path ir = sibling(fs::exists(sibling(".source")) ? ".source" : ".ttir");
    if (fs::exists(ir)) add_sources(entry, text_of(ir), user);
    if (!fs::exists(ir) || places_in(text_of(ir)).empty())
      entry.obstacle = "it does not say which source it came from";
    return entry;
  }
  return {};
}

}  // namespace opdiff::jit
