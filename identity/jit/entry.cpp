#include <opdiff/identity/jit/entry.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/elf.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace opdiff::jit {

namespace fs = std::filesystem;

std::string Entry::id() const {
  return opdiff::sha256(
      fmt::format("{} {} {}", binary.parent_path().filename().string(), sha256, born));
}

std::string_view name_of(Cache cache) {
  constexpr std::array names = {"DeepJIT", "DeepGEMM", "Triton"};
  return names.at(static_cast<std::size_t>(cache));
}

bool is_binary(const fs::path& name) {
  return name.extension() == ".cubin" || name.extension() == ".hsaco" ||
         name.filename() == "kernel.o";
}

std::optional<Entry> read_entry(const fs::path& path, const Process& user) {
  std::error_code gone;
  const fs::path folder =
      fs::canonical(fs::is_directory(path, gone) ? path : path.parent_path(), gone);
  if (gone) return {};
  std::optional<Entry> entry = read_deep_entry(folder, user);
  return entry ? entry : read_triton_entry(folder, user);
}

Entry entry_of(Cache cache, const fs::path& binary) {
  Entry entry{.cache = cache, .binary = binary, .sha256 = sha256(text_of(binary))};
  // ptxas ends its note with its name, release, build and flags.
  for (const std::string& note : elf_sections(binary, {".note.nv.tkinfo"})) {
    const std::vector<std::string> texts = split(note, std::string_view("\0", 1));
    entry.release = release_in(note);
    if (entry.release.empty()) continue;
    entry.notes = {{"ptxas", entry.release},
                   {"ptxas flags", fmt::to_string(fmt::join(split(texts.back(), " "), " "))}};
  }
  return entry;
}

std::string release_in(const std::string& text) {
  const std::size_t start = text.find("release ");
  if (start == std::string::npos) return "";
  return text.substr(start, text.find_first_of(std::string_view("\r\n\0", 3), start) - start);
}

}  // namespace opdiff::jit
