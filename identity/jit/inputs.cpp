#include <opdiff/identity/jit/inputs.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/stamp.h>

#include <fmt/format.h>
#include <sys/stat.h>

#include <map>
#include <set>

namespace opdiff::jit {

namespace fs = std::filesystem;

std::string Dependency::name() const {
  return part.empty() ? path : fmt::format("{} in {}", part, path);
}

std::string hash_of(const Dependency& dependency) {
  static std::map<std::string, std::pair<std::string, std::string>> known;
  const std::string& path = dependency.path;
  std::error_code gone;
  if (!fs::is_regular_file(path, gone)) return "";
  const std::string stamp = fmt::format("{} {}", stamp_of(path), times_of(path).changed);
  auto& [known_stamp, hash] = known[dependency.name()];
  if (known_stamp == stamp) return hash;
  try {
    hash = dependency.part.empty() ? sha256_of_file(path)
                                   : sha256(definition_in(text_of(path), dependency.part));
  } catch (const UsageError&) {
    return "";
  }
  known_stamp = stamp;
  return hash;
}

Dependencies edited_among(const Dependencies& files) {
  Dependencies edited;
  for (const Dependency& file : files) {
    if (hash_of(file) != file.sha256) edited.push_back(file);
  }
  return edited;
}

Dependencies changes_between(const Dependencies& before, const Dependencies& now) {
  const auto short_name = [](const Dependency& file) {
    return fs::path(file.path).filename().string() + '/' + file.part;
  };
  Dependencies changes;
  std::set<std::string> named;
  for (const auto& [side, other] : {std::pair(&now, &before), std::pair(&before, &now)}) {
    std::set<std::string> contents;
    for (const Dependency& file : *other) contents.insert(short_name(file) + file.sha256);
    for (const Dependency& file : *side) {
      if (contents.contains(short_name(file) + file.sha256)) continue;
      if (side == &now) named.insert(short_name(file));
      if (side == &now || !named.contains(short_name(file))) changes.push_back(file);
    }
  }
  return changes;
}

FileTimes times_of(const fs::path& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  const auto count = [](const timespec& time) {
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  };
  return {count(status.st_mtim), count(status.st_ctim)};
}

Dependencies touched_since(const Dependencies& files, std::int64_t time) {
  std::multimap<std::pair<bool, std::int64_t>, Dependency, std::greater<>> ranked;
  for (const Dependency& file : files) {
    const FileTimes times = times_of(file.path);
    if (times.changed > time) ranked.emplace(std::pair(times.written > time, times.changed), file);
  }
  Dependencies touched;
  for (const auto& [rank, file] : ranked) touched.push_back(file);
  return touched;
}

std::string text_of(const fs::path& file) {
  std::error_code gone;
  if (!fs::is_regular_file(file, gone))
    throw UsageError(fmt::format("there is no file '{}'", file.string()));
  return read_file(file, std::size_t{1} << 26);
}

std::string definition_in(const std::string& text, const std::string& name) {
  std::string lines;
  std::size_t depth = std::string::npos;
  for (const std::string& line : split(text, "\r\n")) {
    const std::size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string::npos || line[indent] == '#') continue;
    const std::string_view rest = std::string_view(line).substr(indent);
    // Under a condition, in a class or in a tuple, too.
    const std::size_t equals = rest.find('=');
    const bool assigns = equals != std::string::npos && !rest.substr(equals).starts_with("==") &&
                         contains(split(rest.substr(0, equals), " \t,:()[]+-*/|"), name);
    if (indent <= depth && !rest.starts_with(')'))
      depth = assigns || rest.starts_with("def " + name + '(') ? indent : std::string::npos;
    if (depth != std::string::npos) lines += line + '\n';
  }
  return lines;
}

}  // namespace opdiff::jit
