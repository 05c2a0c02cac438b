#include "support/npz.h"

#include <archive.h>
#include <archive_entry.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace opdiff::test {

std::map<std::string, std::string> read_npz(const std::filesystem::path& file) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_zip(reader.get());
  if (archive_read_open_filename(reader.get(), file.c_str(), 1 << 16) != ARCHIVE_OK) {
    throw std::runtime_error("cannot open " + file.string());
  }
  std::map<std::string, std::string> arrays;
  for (archive_entry* entry = nullptr;
       archive_read_next_header(reader.get(), &entry) == ARCHIVE_OK;) {
    std::string bytes(archive_entry_size(entry), '\0');
    if (archive_read_data(reader.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
      throw std::runtime_error("cannot read " + file.string());
    }
    std::uint16_t header_length = 0;
    std::memcpy(&header_length, &bytes.at(8), sizeof header_length);
    arrays[std::filesystem::path(archive_entry_pathname(entry)).stem()] =
        bytes.substr(10 + header_length);
  }
  return arrays;
}

}  // namespace opdiff::test
