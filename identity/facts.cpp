#include <opdiff/identity/identity.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/core/threads.h>
#include <opdiff/identity/elf.h>
#include <opdiff/identity/stamp.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <array>
#include <ctime>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

/// Over the names and contents of its Python files, none of which may be newer than its stamp.
std::string hash_package(const LoadedFile& package) {
  const fs::path folder = package.path;
  const fs::file_time_type seen(fs::file_time_type::duration(std::stoll(package.stamp)));
  std::set<fs::path> sources;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (file.extension() != ".py" || !fs::is_regular_file(file)) continue;
    const fs::file_time_type written = fs::last_write_time(file);
    if (written > seen && written <= fs::file_time_type::clock::now())
      return std::string(stale_file);
    sources.insert(file);
  }
  std::string listing;
  for (const fs::path& file : sources)
    listing +=
        fmt::format("{} {}\n", sha256_of_file(file), file.lexically_relative(folder).string());
  return sha256(listing);
}

/// A framework loads gigabytes, so a large file's hash is kept between runs. Its change time, which
/// no program can set back, is a part of the key.
std::string hash_file(const LoadedFile& file) {
  constexpr off_t large = 1 << 24;
  const char* own = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  struct stat status{};
  if ((own == nullptr && home == nullptr) || stat(file.path.c_str(), &status) != 0 ||
      status.st_size < large || std::time(nullptr) - status.st_ctim.tv_sec < 2)
    return sha256_of_file(file.path);
  const fs::path kept =
      (own != nullptr && *own == '/' ? fs::path(own)
                                     : fs::path(home != nullptr ? home : "/") / ".cache") /
      "opdiff/sha256-1" /
      sha256(fmt::format("{} {} {} {}.{}", file.path, status.st_dev, file.stamp,
                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
  std::string hash;
  if (std::ifstream(kept) >> hash && hash.size() == 64) return hash;
  hash = sha256_of_file(file.path);
  std::error_code read_only;
  fs::create_directories(kept.parent_path(), read_only);
  std::ofstream(kept) << hash;
  return hash;
}

Settings read_facts(const LoadedFile& file) {
  if (fs::is_directory(file.path)) return {{"sha256", hash_package(file)}};
  Settings facts = {{"sha256", hash_file(file)}};
  const ElfNotes notes = read_elf_notes(file.path);
  // Of a target, that something is unknown is worth saying.
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty() || (notes.is_elf && file.role == LoadedFile::Role::target))
      facts.push_back({name, value.empty() ? "unknown" : value});
  };
  add("build_id", notes.build_id);
  add("compiler", fmt::format("{:.1000}", fmt::to_string(fmt::join(notes.compilers, "; "))));
  add("flags", fmt::format("{:.4000}", fmt::to_string(fmt::join(notes.flags, " ; "))));
  if (!notes.macros.empty()) facts.push_back({"macros", notes.macros});
  return facts;
}

Settings facts_of(const LoadedFile& file) {
  static std::mutex mutex;
  static std::map<std::string, Settings> known;
  const auto is_stale = [&] {
    return file.stamp.empty() ||
           (!fs::is_directory(file.path) && stamp_of(file.path) != file.stamp);
  };
  const std::string key =
      fmt::format("{} {} {}", static_cast<int>(file.role), file.stamp, file.path);
  {
    const std::scoped_lock lock(mutex);
    if (known.contains(key)) return known[key];
  }
  try {
    const Settings facts = is_stale() ? Settings() : read_facts(file);
    if (is_stale()) return {{"sha256", std::string(stale_file)}};
    const std::scoped_lock lock(mutex);
    return known[key] = facts;
  } catch (const std::runtime_error& error) {
    return {{"sha256", fmt::format("unknown: {}", error.what())}};
  }
}

/// A library keeps its name when its version changes, so that a diff lines the two up.
std::string prefix_of(const LoadedFile& file) {
  if (file.role == LoadedFile::Role::target) return "target";
  const std::string name = fs::path(file.path).filename();
  if (file.role == LoadedFile::Role::source) return "source." + name;
  return "library." + name.substr(0, name.find('.'));
}

std::string words_missing_from(const std::string& other, const std::string& text) {
  const std::vector<std::string> others = split(other, " ");
  std::vector<std::string> words = split(text, " ");
  std::erase_if(words, [&](const std::string& word) { return contains(others, word); });
  return fmt::to_string(fmt::join(words, " "));
}

}  // namespace

Settings facts_of(const Snapshot& snapshot) {
  Settings facts = snapshot.facts;
  if (!snapshot.files) return facts;
  const std::vector<LoadedFile>& files = *snapshot.files;
  std::vector<Settings> each(files.size());
  parallel_for(std::ssize(files), [&](Index i) { each[i] = facts_of(files[i]); });
  std::map<std::string, int> uses;
  for (std::size_t i = 0; i < files.size(); ++i) {
    std::string prefix = prefix_of(files[i]);
    if (const int use = ++uses[prefix]; use > 1) prefix += fmt::format("#{}", use);
    facts.push_back({prefix + ".path", files[i].path});
    for (const auto& [name, value] : each[i])
      facts.push_back({fmt::format("{}.{}", prefix, name), value});
  }
  return facts;
}

Settings facts_of(const Section& section) {
  Settings facts = section.identity;
  std::ranges::move(facts_of(section.snapshot), std::back_inserter(facts));
  return facts;
}

std::string Change::text() const {
  constexpr std::array lists = {".flags", ".features", ".macros"};
  if (before && after && *before != "unknown" && *after != "unknown" &&
      std::ranges::any_of(lists, [&](const char* end) { return name.ends_with(end); })) {
    const std::string came = words_missing_from(*before, *after);
    const std::string went = words_missing_from(*after, *before);
    if (!came.empty() || !went.empty()) {
      return fmt::format("{}: {}{}{}", name, came.empty() ? "" : "now with " + came,
                         came.empty() || went.empty() ? "" : "; ",
                         went.empty() ? "" : "no longer with " + went);
    }
  }
  return fmt::format("{}: {} -> {}", name, before.value_or("(none)"), after.value_or("(none)"));
}

std::vector<Change> changes_between(const Settings& before, const Settings& after) {
  std::vector<Change> changes;
  for (const auto& [name, value] : before) {
    const Setting* now = find_named(after, name);
    if (now == nullptr) changes.push_back({name, value, {}});
    if (now != nullptr && now->value != value) changes.push_back({name, value, now->value});
  }
  for (const auto& [name, value] : after) {
    if (find_named(before, name) == nullptr) changes.push_back({name, {}, value});
  }
  std::erase_if(changes, [](const Change& change) { return change.name.ends_with(".path"); });
  return changes;
}

}  // namespace opdiff
