// The entries of DeepJIT, and of the JIT that DeepGEMM had before it.
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/jit/entry.h>
#include <opdiff/identity/jit/flags.h>

#include <fmt/format.h>

#include <fnmatch.h>

namespace opdiff::jit {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> tracked_includes(const Entry& entry, const std::string& text) {
  std::vector<std::string> names;
  for (const std::string& line : split(text, "\n")) {
    // DeepGEMM follows an include wherever it stands in its line, even in a comment.
    const char* pattern =
        entry.cache == Cache::deep_gemm ? "*#include <*>*" : "*([ \t])#*([ \t])include*([ \t])<*>*";
    if (line.find("include") == std::string::npos ||
        fnmatch(pattern, line.substr(0, 500).c_str(), FNM_EXTMATCH) != 0)
      continue;
    const std::size_t start = line.find('<', line.find("include")) + 1;
    const std::string name = line.substr(start, line.find('>', start) - start);
    if (std::ranges::any_of(entry.tracked_prefixes,
                            [&](const std::string& prefix) { return name.starts_with(prefix); }))
      names.push_back(name);
  }
  return names;
}

/// The folders in which the process read that header, as it does to work out a key.
std::vector<std::string> folders_with(const Process& user, const std::string& name) {
  std::vector<std::string> folders;
  for (const std::string& file : user.sources) {
    if (file.ends_with('/' + name))
      folders.push_back(file.substr(0, file.size() - name.size() - 1));
  }
  return folders;
}

/// Include folders are no part of DeepJIT's key, so one installation can hit another's entry.
void follow_moves(Entry& entry, const Process& user) {
  std::vector<std::string>& folders = entry.tracked_folders;
  for (const std::string& name : tracked_includes(entry, entry.source)) {
    const std::vector<std::string> used = folders_with(user, name);
    const auto is_listed = [&](const std::string& folder) { return contains(folders, folder); };
    if (used.empty() || folders.empty() || std::ranges::any_of(used, is_listed)) continue;
    std::error_code gone;
    auto old = std::ranges::find_if(
        folders, [&](const fs::path& folder) { return fs::exists(folder / name, gone); });
    if (old == folders.end()) old = folders.begin();
    entry.moved_folders.push_back({*old, used[0]});
    entry.notes.push_back({"include folder", fmt::format("{}, in place of {}", used[0], *old)});
    entry.obstacle = "it was built from another include folder, which __FILE__ can show";
    *old = used[0];
  }
}

void read_metadata(Entry& entry, const Json& json) try {
  const auto part = [&](const char* name) { return json.value(name, Json::object()); };
  entry.compiler_path = part("compiler_info").value("path", "");
  const std::string version = part("compiler_info").value("version", "");
  if (!release_in(version).empty()) entry.release = release_in(version);
  entry.compiler =
      fmt::format("{}, {}", entry.compiler_path.empty() ? "unknown" : entry.compiler_path,
                  entry.release.empty() ? version.substr(0, version.find('\n')) : entry.release);
  const std::vector<std::string> words = shell_words(json.value("command", ""));
  entry.flags = flags_among(words);
  entry.flags_are_known = !words.empty();
  if (words.empty()) entry.obstacle = "its flags are not recorded";
  entry.source_name = source_among(words);
  for (const Json& folder : part("config").value("include_dirs", Json::array())) {
    const std::string name = folder;
    entry.tracked_folders.push_back(name.substr(0, name.find_last_not_of('/') + 1));
  }
  entry.tracked_prefixes = part("config").value("include_prefixes", std::vector<std::string>());
  if (const std::string text = part("config").value("extra_signature", ""); !text.empty())
    entry.notes.push_back({"extra signature", text});
  if (const Json hook = part("compiler_options").value("post_hook", Json()); hook.is_string()) {
    entry.notes.push_back({"post hook", hook});
    entry.obstacle = "a post hook rewrote it";
  }
} catch (const Json::exception& error) {
  throw UsageError(fmt::format("its metadata is damaged: {:.200}", error.what()));
}

/// Two passes of FNV-1a, each finished as SplitMix64 is.
std::string deep_gemm_digest(const std::string& text) {
  std::string digest;
  for (std::uint64_t state : {0xc6a4a7935bd1e995U, 0x9e3779b97f4a7c15U}) {
    for (const char byte : text) state = (state ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3U;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9U;
    state = (state ^ (state >> 27)) * 0x94d049bb133111ebU;
    digest += fmt::format("{:016x}", state ^ (state >> 31));
  }
  return digest;
}

/// DeepGEMM stores no flags. Its settings allow few, and the key shows which they were.
void recover_flags(Entry& entry, const std::string& key) {
  const std::vector<std::string> words = split(value_of(entry.notes, "ptxas flags"), " ");
  const auto flag = std::ranges::find(words, "-arch");
  const std::vector<std::string> release = split(entry.release, " ,");
  entry.flags_are_known = false;
  entry.obstacle = "its flags are not recorded";
  if (words.end() - flag < 2 || release.size() < 2 || entry.tracked_folders.empty()) return;
  for (int choice = 7; choice >= 0 && !entry.flags_are_known; --choice) {
    const std::string flags = fmt::format(
        "-std=c++{} --diag-suppress=39,161,174,177,186,940 "
        "--ptxas-options=--register-usage-level=10{}{} -I{} --gpu-architecture={} "
        "--compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations,-Wno-abi "
        "-O3 --expt-relaxed-constexpr --expt-extended-lambda",
        (choice & 1) != 0 ? 17 : 20,
        (choice & 2) != 0 ? " --ptxas-options=--verbose,--warn-on-local-memory-usage" : "",
        (choice & 4) != 0 ? " -Xcompiler -rdynamic -lineinfo" : "", entry.tracked_folders[0],
        flag[1]);
    entry.flags = split(flags, " ");
    entry.flags_are_known = key == deep_gemm_digest(fmt::format("{}$$NVCC{}$${}$${}", entry.name,
                                                                release[1], flags, entry.source));
  }
  if (!entry.flags_are_known) return;
  entry.obstacle.clear();
  entry.compiler = "nvcc, " + entry.release;
}

}  // namespace

std::optional<Entry> read_deep_entry(const fs::path& folder, const Process& user) {
  const std::string key = folder.extension().string().erase(0, 1);
  if (folder.parent_path().filename() != "cache" || key.size() != 32) return {};
  std::string name = folder.stem();
  const bool is_deep_gemm = name.starts_with("kernel.") && !fs::exists(folder / "meta.json");
  if (!is_deep_gemm && !fs::exists(folder / ".committed")) return {};
  fs::path binary = folder / "kernel.cubin";
  for (const char* other : {"kernel.o", "kernel.hsaco"}) {
    if (fs::exists(folder / other)) binary = folder / other;
  }
  Entry entry = entry_of(is_deep_gemm ? Cache::deep_gemm : Cache::deep_jit, binary);
  entry.name = is_deep_gemm ? name.erase(0, name.find('.') + 1) : name;
  entry.born = times_of(binary).written;
  if (binary.extension() == ".cubin") {
    entry.source = text_of(folder / "kernel.cu");
    entry.born = times_of(folder / "kernel.cu").written;
  }
  if (is_deep_gemm) {
    entry.tracked_prefixes = {"deep_gemm"};
    for (const std::string& header : tracked_includes(entry, entry.source)) {
      if (entry.tracked_folders.empty()) entry.tracked_folders = folders_with(user, header);
    }
    recover_flags(entry, key);
  } else {
    read_metadata(entry, parse_json(text_of(folder / "meta.json")));
    follow_moves(entry, user);
  }
  return entry;
}

std::set<fs::path> tracked_headers(const Entry& entry) {
  std::set<fs::path> headers;
  std::vector<std::string> names = tracked_includes(entry, entry.source);
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (const fs::path folder : entry.tracked_folders) {
      std::error_code gone;
      const fs::path file = fs::canonical(folder / names[i], gone);
      if (gone) continue;
      if (headers.insert(file).second)
        std::ranges::move(tracked_includes(entry, text_of(file)), std::back_inserter(names));
      break;
    }
  }
  return headers;
}

}  // namespace opdiff::jit
