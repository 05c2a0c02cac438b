#include <opdiff/identity/elf.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <elf.h>
#include <cstring>
#include <fstream>
#include <set>

namespace opdiff {
namespace {

template <class Record>
std::vector<Record> records_in(const std::string& bytes) {
  std::vector<Record> records(bytes.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), bytes.data(), records.size() * sizeof(Record));
  return records;
}

// Entries may overlap, so without these a small file could stand for terabytes.
constexpr std::size_t largest_section = 1 << 26;
constexpr std::size_t longest_text = 1 << 14;
constexpr std::size_t most_entries = 1024;

std::string_view text_at(std::string_view table, std::size_t offset) {
  const std::string_view text = table.substr(std::min(offset, table.size()), longest_text);
  return text.substr(0, text.find('\0'));
}

class Sections {
 public:
  explicit Sections(const std::filesystem::path& file) : stream_(file, std::ios::binary) {
    std::error_code unreadable;
    if (const auto size = std::filesystem::file_size(file, unreadable); !unreadable) size_ = size;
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
    std::uint64_t total = 0;
    for (const Elf64_Shdr& section : all_) {
      const std::string_view name = text_at(names_, section.sh_name);
      if (std::ranges::none_of(starts, [&](const auto& start) { return name.starts_with(start); }))
        continue;
      const std::string bytes = read(section);
      total += bytes.size();
      if (total > size_) throw UsageError("the sections of its binary overlap");
      contents.push_back(fmt::format("{} {}", section.sh_size, bytes));
    }
    return contents;
  }

 private:
  std::string read(std::uint64_t offset, std::uint64_t size) {
    if (offset >= size_) return "";
    std::string bytes(std::min({size, size_ - offset, largest_section}), '\0');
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
  std::uint64_t size_ = 0;
  std::vector<Elf64_Shdr> all_;
  std::string names_;
};

/// What `pick` takes from each of a table's strings, once each.
std::vector<std::string> distinct_in(std::string_view table,
                                     std::string_view (*pick)(std::string_view)) {
  std::vector<std::string> list;
  std::set<std::string_view> seen = {""};
  for (std::size_t at = 0; at < table.size() && list.size() < most_entries;) {
    const std::string_view picked = pick(text_at(table, at));
    if (seen.insert(picked).second) list.emplace_back(picked);
    at = std::min(table.find('\0', at), table.size()) + 1;
  }
  return list;
}

/// From a line such as "GNU C17 12.2.0 -mtune=generic -O2".
std::string_view flags_in(std::string_view line) {
  const std::size_t first = line.find(" -");
  // The start-up code that the linker adds was built with flags of its own.
  if (first == std::string::npos || line.find("-fbuilding-libgcc") != std::string::npos) return "";
  return line.substr(first + 1);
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
  notes.compilers = distinct_in(sections[".comment"], [](std::string_view line) { return line; });
  notes.flags = distinct_in(sections[".GCC.command.line"], flags_in);
  if (notes.flags.empty()) {
    notes.flags = distinct_in(sections[".debug_str"], [](std::string_view text) {
      return flags_in(text.substr(std::min(text.find("GNU C"), text.size())));
    });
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
    if (entry.d_tag == DT_NEEDED && names.size() < most_entries)
      names.emplace_back(text_at(table, entry.d_un.d_val));
  }
  return names;
}

}  // namespace opdiff
