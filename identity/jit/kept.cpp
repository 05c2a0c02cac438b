#include <opdiff/identity/jit/kept.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/jit/process.h>

#include <fmt/format.h>

#include <unistd.h>
#include <cstring>

namespace opdiff::jit {
namespace {

namespace fs = std::filesystem;

constexpr FileFormat kernel_format{"opdiff-jit-kernel", 1};
constexpr FileFormat list_format{"opdiff-jit-files", 1};
constexpr FileFormat process_format{"opdiff-jit-process", 1};

fs::path default_folder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') return fs::path(state) / "opdiff/jit";
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0')
    throw UsageError("HOME is not set, so name a folder for the kept hashes with --hashes");
  return fs::path(home) / ".local/state/opdiff/jit";
}

/// Hosts may share a home folder.
std::string system_prefix() { return sha256(own_system()).substr(0, 16) + '-'; }

}  // namespace

Kept::Kept(fs::path folder) : folder_(folder.empty() ? default_folder() : std::move(folder)) {
  for (const char* part : {"kernels", "files", "processes"}) {
    std::error_code error;
    fs::create_directories(folder_ / part, error);
    if (error || access((folder_ / part).c_str(), W_OK) != 0) {
      throw UsageError(fmt::format("cannot keep hashes in '{}': {}; name a folder with --hashes",
                                   folder_.string(),
                                   error ? error.message() : std::strerror(errno)));
    }
  }
}

std::optional<Baseline> Kept::find(const std::string& entry_id) const {
  const fs::path file = folder_ / "kernels" / (entry_id + ".json");
  if (!fs::exists(file)) return {};
  Baseline baseline;
  read_json(file, [&](const Json& json) {
    kernel_format.require(json);
    baseline = {json.at("was_seen"),
                json.at("compiler"),
                json.at("flags").get<std::vector<std::string>>(),
                {settings_of(json.at("implicit")), list(json.at("files"))}};
  });
  return baseline;
}

void Kept::add(const std::string& entry_id, const Baseline& baseline) const {
  replace_file(folder_ / "kernels" / (entry_id + ".json"),
               json_text(kernel_format.with({{"was_seen", baseline.was_seen},
                                             {"compiler", baseline.compiler},
                                             {"flags", baseline.flags},
                                             {"implicit", object_of(baseline.inputs.implicit)},
                                             {"files", add_list(baseline.inputs.files)}})));
}

std::string Kept::add_list(const Dependencies& files) const {
  const std::string text =
      json_text(list_format.with({{"files", array_of(files, [](const Dependency& file) {
                                     return Json{{"path", file.path},
                                                 {"part", file.part},
                                                 {"sha256", file.sha256},
                                                 {"tracked", file.is_tracked}};
                                   })}}));
  std::string name = sha256(text);
  if (const fs::path file = folder_ / "files" / (name + ".json"); !fs::exists(file))
    replace_file(file, text);
  return name;
}

Dependencies Kept::list(const std::string& name) const {
  Dependencies files;
  read_json(folder_ / "files" / fs::path(name + ".json").filename(), [&](const Json& json) {
    list_format.require(json);
    for (const Json& file : json.at("files"))
      files.push_back({file.at("path"), file.at("part"), file.at("sha256"), file.at("tracked")});
  });
  return files;
}

fs::path Kept::file_of(const Holder& holder) const {
  return folder_ / "processes" / fmt::format("{}{}.json", system_prefix(), holder.id);
}

void Kept::add(const Holder& holder) const {
  const Json kernels = array_of(holder.kernels, [](const Held& held) {
    return Json{{"kernel", held.kernel}, {"files", held.list}};
  });
  replace_file(file_of(holder), json_text(process_format.with({{"id", holder.id},
                                                               {"start", holder.start},
                                                               {"program", holder.program},
                                                               {"kernels", kernels}})));
}

void Kept::remove(const Holder& holder) const {
  std::error_code gone;
  fs::remove(file_of(holder), gone);
}

std::vector<Holder> Kept::holders() const {
  std::vector<Holder> running;
  for (const fs::path& file : fs::directory_iterator(folder_ / "processes")) {
    if (!file.filename().string().starts_with(system_prefix()) || file.extension() != ".json")
      continue;
    Holder holder;
    try {
      read_json(file, [&](const Json& json) {
        process_format.require(json);
        holder = {json.at("id"), json.at("start"), json.at("program")};
        for (const Json& held : json.at("kernels"))
          holder.kernels.push_back({held.at("kernel"), held.at("files")});
      });
    } catch (const UsageError&) {
      if (fs::exists(file)) throw;
      continue;  // it has just ended
    }
    if (start_of(holder.id) == holder.start) {
      running.push_back(holder);
    } else {
      remove(holder);
    }
  }
  return running;
}

}  // namespace opdiff::jit
