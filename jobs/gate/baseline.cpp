// manifest.json has the hash of each index, and an index has the hash of each of its files.
#include <opdiff/jobs/gate/baseline.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/jobs/gate/text.h>

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <fstream>
#include <set>
#include <span>

namespace opdiff::gate {
namespace {

constexpr FileFormat format{"opdiff-gate-baseline", 1};
constexpr std::size_t largest_index = 1 << 30;
constexpr std::array own_files = {"manifest.json", "log.jsonl", ".gitattributes", ".gitignore"};

/// A name as a path that stays in its folder, and that no other name gives.
std::string encoded(std::string_view name) {
  std::string path;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const auto byte = static_cast<unsigned char>(name[i]);
    const bool is_first = i == 0 || path.back() == '/';
    const bool is_odd = byte < ' ' || std::strchr("%\\:*?\"<>|", byte) != nullptr ||
                        (is_first && (byte == '.' || byte == '/'));
    path += is_odd ? fmt::format("%{:02X}", byte) : std::string(1, name[i]);
  }
  return path;
}

std::string folder_of(const std::string& suite) { return "suites/" + encoded(suite) + '/'; }

std::string path_of(const std::string& suite, const std::string& name, const Content& content) {
  return folder_of(suite) + encoded(name) + '/' + encoded(content.name);
}

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json json_of(const Content& content) {
  if (content.size == 0 && !content.bytes) return content.hash;
  return {{"sha256", content.hash}, {"bytes", content.size}, {"kept", content.bytes.has_value()}};
}

void for_each_line(std::string_view text, const std::function<void(std::string_view)>& take) {
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    if (end > start) take(text.substr(start, end - start));
  }
}

/// Null if it is not JSON.
Json json_if_any(std::string_view text) try { return parse_json(text); } catch (const UsageError&) {
  return {};
}

/// Those that a line of the log names. A person's own lines are carried over too, and name none.
std::set<std::string> suites_in(std::string_view line) {
  if (line.find("\"suites\"") == std::string::npos) return {};
  std::set<std::string> names;
  Json entry = json_if_any(line);
  for (const Json& name : entry.is_object() ? entry["suites"] : Json()) {
    if (name.is_string()) names.insert(name.get<std::string>());
  }
  return names;
}

class Reader {
 public:
  explicit Reader(fs::path folder) : folder_(std::move(folder)) {}

  Baseline read() {
    const std::string text = bytes_of("manifest.json");
    manifest_ = parse_json(text);
    format.require(manifest_);
    if (manifest_.at("normalisation") != normalisation_version) {
      throw UsageError(fmt::format("its text has normalisation {}, and this opdiff has {}",
                                   manifest_["normalisation"].dump(), normalisation_version));
    }
    if (manifest_.size() != 5 || text != json_text(manifest_))
      throw UsageError("manifest.json has been changed");
    for (const char* name : std::span(own_files).subspan(1)) listed(name);
    Baseline baseline{.hash = sha256(text)};
    std::map<std::string, std::size_t> places;
    for (const std::string name : manifest_.at("suites")) {
      if (!places.emplace(name, baseline.suites.size()).second)
        throw UsageError("manifest.json lists a suite twice");
      baseline.suites.push_back(read_suite(name));
    }
    for_each_line(listed("log.jsonl"), [&](std::string_view line) {
      for (const std::string& name : suites_in(line)) {
        if (!places.contains(name)) continue;
        std::string& recordings = baseline.suites[places[name]].recordings;
        recordings = sha256(recordings.append(line));
      }
    });
    return baseline;
  }

  [[nodiscard]] bool has_read(const std::string& name) const { return read_.contains(name); }

 private:
  [[nodiscard]] std::string bytes_of(const std::string& name,
                                     std::size_t most = largest_index) const {
    if (!fs::is_regular_file(folder_ / name)) throw UsageError(name + " is missing");
    return read_file(folder_ / name, most);
  }

  [[nodiscard]] std::string verified(const std::string& name, const std::string& hash,
                                     std::size_t most) {
    read_.insert(name);
    std::string bytes = bytes_of(name, most);
    if (sha256(bytes) != hash) throw UsageError(name + " has been changed");
    return bytes;
  }

  std::string listed(const std::string& name) {
    return verified(name, manifest_.at("files").value(name, ""), largest_index);
  }

  SuiteRecord read_suite(const std::string& suite) {
    const Json facts = parse_json(listed(folder_of(suite) + "metadata.json"));
    SuiteRecord record{suite,
                       {settings_of(facts.at("settings")), settings_of(facts.at("build")),
                        settings_of(facts.at("environment"))}};
    for_each_line(listed(folder_of(suite) + "cases.jsonl"), [&](std::string_view line) {
      const Json entry = parse_json(line);
      const std::string name = entry.at("case");
      const auto read_content = [&](const std::string& part, const Json& json) {
        if (json.is_string()) return Content{part, json};
        Content content{part, json.at("sha256"), json.at("bytes")};
        if (json.at("kept"))
          content.bytes = verified(path_of(suite, name, content), content.hash, largest_kept);
        return content;
      };
      if (record.cases.contains(name))
        throw UsageError(fmt::format("it lists the case '{:.200}' twice", name));
      CaseRecord& one = record.cases[name];
      one.input = read_content("input", entry.at("input"));
      for (const auto& [part, json] : entry.at("outputs").items())
        one.outputs.push_back(read_content(part, json));
      one.note = entry.value("note", "");
    });
    return record;
  }

  fs::path folder_;
  Json manifest_;
  std::set<std::string> read_;
};

Baseline read_unlocked(const fs::path& folder) {
  try {
    return Reader(folder).read();
  } catch (const std::exception& error) {
    throw UsageError(fmt::format(
        "the baseline '{}' is damaged: {}. Restore it from version control, or record all suites",
        folder.string(), error.what()));
  }
}

class Writer {
 public:
  explicit Writer(fs::path folder) : folder_(std::move(folder)) {}

  void add_listed(const std::string& name, const std::string& bytes) {
    add(name, bytes);
    files_[name] = sha256(bytes);
  }

  void add_suite(const SuiteRecord& suite) {
    names_.push_back(suite.name);
    add_listed(folder_of(suite.name) + "metadata.json",
               json_text({{"settings", object_of(suite.facts.settings)},
                          {"build", object_of(suite.facts.build)},
                          {"environment", object_of(suite.facts.environment)}}));
    std::string index;
    for (const auto& [name, one] : suite.cases) {
      const auto keep = [&, &case_name = name](const Content& content) {
        if (content.bytes) add(path_of(suite.name, case_name, content), *content.bytes);
        return json_of(content);
      };
      Json entry = {{"case", name}, {"input", keep(one.input)}, {"outputs", Json::object()}};
      for (const Content& output : one.outputs) entry["outputs"][output.name] = keep(output);
      if (!one.note.empty()) entry["note"] = one.note;
      index += line_of(entry);
    }
    add_listed(folder_of(suite.name) + "cases.jsonl", index);
  }

  void finish() {
    add("manifest.json",
        json_text(format.with(
            {{"normalisation", normalisation_version}, {"suites", names_}, {"files", files_}})));
  }

 private:
  void add(const std::string& name, const std::string& bytes) {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream stream(folder_ / name, std::ios::binary);
    stream << bytes;
    stream.close();
    if (!stream) throw UsageError(fmt::format("cannot write {}: {}", name, std::strerror(errno)));
  }

  fs::path folder_;
  std::vector<std::string> names_;
  Json files_ = Json::object();
};

bool is_absent(const fs::path& folder) {
  return !fs::exists(folder) || (fs::is_directory(folder) && fs::is_empty(folder));
}

/// Keeps a recorder from swapping it while it is read.
std::optional<Lock> hold_still(const fs::path& folder) {
  if (!fs::exists(folder.parent_path())) return {};
  return std::optional<Lock>(std::in_place, folder.parent_path(), Lock::Mode::shared);
}

void refuse_other_folders(const fs::path& folder) {
  if (is_absent(folder)) return;
  if (!fs::is_directory(folder))
    throw UsageError(fmt::format("the baseline '{}' is no folder", folder.string()));
  bool has_others = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    has_others |= name != ".gitkeep" && name != ".keep" && name != "README.md";
    if (!contains(own_files, name) || !entry.is_regular_file()) continue;
    const std::string text = read_file(entry, largest_index);
    if (text.find(format.name) == std::string::npos) continue;
    if (const fs::path manifest = folder / "manifest.json"; fs::is_regular_file(manifest)) {
      const Json json = json_if_any(read_file(manifest, largest_index));
      if (json.contains("version") && json["version"].is_number() &&
          json["version"] > format.version)
        throw UsageError(fmt::format("'{}' is from a newer opdiff", folder.string()));
    }
    return;
  }
  if (has_others) {
    throw UsageError(fmt::format("'{}' is no baseline and is not empty, so it is not replaced",
                                 folder.string()));
  }
}

/// Whatever else a person has put there stays.
void keep_other_files(const fs::path& folder, const fs::path& draft) {
  Reader old(folder);
  bool is_whole = true;
  try {
    old.read();
  } catch (const std::exception&) {
    is_whole = false;  // so any file that is not written anew may be theirs
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    if (contains(own_files, name) || old.has_read(name)) continue;
    if (entry.is_directory() && !entry.is_symlink()) {
      if (fs::is_empty(entry)) fs::create_directories(draft / name);
    } else if (!fs::exists(draft / name)) {
      fs::create_directories((draft / name).parent_path());
      fs::copy(entry, draft / name, fs::copy_options::copy_symlinks);
    } else if (is_whole) {
      throw UsageError(fmt::format("{} is not opdiff's, and is in the way; move it", name));
    }
  }
}

}  // namespace

std::string Baseline::state_of(const std::string& case_name) const {
  const std::size_t slash = case_name.find('/');
  const SuiteRecord* suite = find_named(suites, case_name.substr(0, slash));
  if (suite == nullptr) return "";
  const auto one = suite->cases.find(case_name.substr(slash + 1));
  if (one == suite->cases.end()) return "";
  return sha256(one->second.input.hash + one->second.hash() + suite->recordings +
                line_of(object_of(suite->facts.settings)));
}

Content content_of(std::string name, std::string bytes) {
  Content content{std::move(name), sha256(bytes), std::ssize(bytes)};
  if (bytes.size() <= 1 << 16 || (bytes.size() <= largest_kept && is_text(bytes)))
    content.bytes = std::move(bytes);
  return content;
}

std::string CaseRecord::hash() const {
  if (outputs.size() == 1 && !outputs[0].name.starts_with("files/")) return outputs[0].hash;
  std::string listing;
  for (const Content& output : outputs) listing += output.hash + "  " + output.name + '\n';
  return sha256(listing);
}

Baseline read_baseline(const fs::path& folder) {
  const std::optional<Lock> lock = hold_still(folder);
  if (is_absent(folder)) {
    throw UsageError(fmt::format("there is no baseline in '{}'; make one with gate record --reason",
                                 folder.string()));
  }

  return read_unlocked(folder);
}

void require_replaceable(const fs::path& folder) {
  const std::optional<Lock> lock = hold_still(folder);
  refuse_other_folders(folder);
}

std::string write_baseline(const fs::path& folder, std::vector<SuiteRecord> suites,
                           const std::vector<std::string>& kept, const std::string& reason) {
  fs::create_directories(folder.parent_path());
  const Lock lock(folder.parent_path(), Lock::Mode::exclusive);
  refuse_other_folders(folder);
  const Json names = array_of(suites, [](const SuiteRecord& suite) { return suite.name; });
  if (!kept.empty() && !is_absent(folder)) {
    Baseline old = read_unlocked(folder);
    for (SuiteRecord& suite : old.suites) {
      if (contains(kept, suite.name)) suites.push_back(std::move(suite));
    }
  }
  std::ranges::sort(suites, {}, &SuiteRecord::name);
  const fs::path old_log = folder / "log.jsonl";
  // A link would have some other file copied into the new baseline, and from there into a commit.
  if (!is_within(old_log, folder))
    throw UsageError(fmt::format("'{}' is a link out of its folder; remove it", old_log.string()));
  std::string log = fs::is_regular_file(old_log) ? read_file(old_log, largest_index) : "";
  if (!log.empty() && !log.ends_with('\n')) log += '\n';
  log += line_of(format.with({{"time", timestamp()}, {"reason", reason}, {"suites", names}}));

  std::string hash;
  replace_folder(folder, [&](const fs::path& draft) {
    Writer writer(draft);
    writer.add_listed(".gitattributes",
                      fmt::format("# {}: git must not change line ends.\n* -text\n", format.name));
    writer.add_listed(".gitignore", fmt::format("# {}: every file counts.\n!*\n", format.name));
    writer.add_listed("log.jsonl", log);
    for (const SuiteRecord& suite : suites) writer.add_suite(suite);
    writer.finish();
    hash = Reader(draft).read().hash;
    if (fs::exists(folder)) keep_other_files(folder, draft);
  });
  return hash;
}

}  // namespace opdiff::gate
