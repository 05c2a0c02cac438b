#include <opdiff/identity/elf.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <elf.h>
#include <cstring>
#include <fstream>
#include <span>

namespace opdiff {
namespace {

template <class Record>
std::vector<Record> records_in(const std::string& bytes) {
  std::vector<Record> records(bytes.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), bytes.data(), records.size() * sizeof(Record));
  return records;
}

std::string text_at(const std::string& table, std::size_t offset) {
  return offset < table.size() ? table.c_str() + offset : "";
}

class Sections {
 public:
  explicit Sections(const std::filesystem::path& file) : stream_(file, std::ios::binary) {
    const auto header = records_in<Elf64_Ehdr>(read(0, sizeof(Elf64_Ehdr)));
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
        header[0].e_ident[EI_CLASS] != ELFCLASS64)
      return;
    all_ = records_in<Elf64_Shdr>(read(header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr)));
    if (header[0].e_shstrndx < all_.size()) names_ = read(all_[header[0].e_shstrndx]);
  }

  [[nodiscard]] bool empty() const { return all_.empty(); }

  /// Up to 64 MiB of it. Empty if there is none.
  std::string operator[](std::string_view name) {
    for (const Elf64_Shdr& section : all_) {
      if (text_at(names_, section.sh_name) == name) return read(section);
    }
    return "";
  }

  std::vector<std::string> starting(const std::vector<std::string>& starts) {
    std::vector<std::string> contents;
    for (const Elf64_Shdr& section : all_) {
      const std::string name = text_at(names_, section.sh_name);
      if (std::ranges::any_of(starts, [&](const auto& start) { return name.starts_with(start); }))
        contents.push_back(fmt::format("{} {}", section.sh_size, read(section)));
    }
    return contents;
  }

 private:
  std::string read(std::uint64_t offset, std::uint64_t size) {
    std::string bytes(std::min<std::uint64_t>(size, 1 << 26), '\0');
    stream_.clear();
    stream_.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
    bytes.resize(stream_.gcount());
    return bytes;
  }

  std::string read(const Elf64_Shdr& section) {
    const bool is_plain = section.sh_type != SHT_NOBITS && (section.sh_flags & SHF_COMPRESSED) == 0;
    return is_plain ? read(section.sh_offset, section.sh_size) : "";
  }

  std::ifstream stream_;
  std::vector<Elf64_Shdr> all_;
  std::string names_;
};

std::vector<std::string> strings_in(const std::string& table) {
  return split(table, std::string_view("\0", 1));
}

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (!contains(list, item)) list.push_back(item);
}

/// From a line such as "GNU C17 12.2.0 -mtune=generic -O2".
void add_flags(std::vector<std::string>& flags, const std::string& line) {
  const std::size_t first = line.find(" -");
  // The start-up code that the linker adds was built with flags of its own.
  if (first != std::string::npos && line.find("-fbuilding-libgcc") == std::string::npos)
    add_once(flags, line.substr(first + 1));
}

}  // namespace

ElfNotes read_elf_notes(const std::filesystem::path& file) {
  Sections sections(file);
  ElfNotes notes{!sections.empty()};
  constexpr std::size_t id_offset = sizeof(Elf64_Nhdr) + sizeof "GNU";
  if (const std::string note = sections[".note.gnu.build-id"]; note.size() > id_offset) {
    const auto id = records_in<std::uint8_t>(note.substr(id_offset, 64));
    notes.build_id = fmt::format("{:02x}", fmt::join(id, ""));
  }
  for (const std::string& line : strings_in(sections[".comment"])) add_once(notes.compilers, line);
  for (const std::string& line : strings_in(sections[".GCC.command.line"]))
    add_flags(notes.flags, line);
  if (notes.flags.empty()) {
    const std::string debug = sections[".debug_str"];
    for (std::size_t at = 0; (at = debug.find("GNU C", at)) != std::string::npos; ++at)
      add_flags(notes.flags, text_at(debug, at));
  }
  std::vector<std::string> macros = split(text_at(sections[".opdiff.macros"], 0), " ");
  std::erase_if(macros, [](const std::string& word) {
    return word.ends_with("=0") || word.ends_with('=' + word.substr(0, word.find('=')));
  });
  notes.macros = fmt::to_string(fmt::join(macros, " "));
  return notes;
}

std::vector<std::string> elf_sections(const std::filesystem::path& file,
                                      const std::vector<std::string>& starts) {
  return Sections(file).starting(starts);
}

std::vector<std::string> needed_libraries(const std::filesystem::path& file) {
  Sections sections(file);
  const std::string table = sections[".dynstr"];
  std::vector<std::string> names;
  for (const Elf64_Dyn& entry : records_in<Elf64_Dyn>(sections[".dynamic"])) {
    if (entry.d_tag == DT_NEEDED) names.push_back(text_at(table, entry.d_un.d_val));
  }
  return names;
}

}  // namespace opdiff
