#include <opdiff/core/disk.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/limits.h>

#include <fmt/format.h>
#include <sys/stat.h>

#include <dlfcn.h>
#include <unistd.h>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

UsageError trouble(const char* action, const fs::path& file) {
  return UsageError{fmt::format("cannot {} '{}': {}", action, file.string(), std::strerror(errno))};
}

}  // namespace

std::string read_file(const fs::path& file, std::size_t most_bytes) {
  const File stream(std::fopen(file.c_str(), "rbe"), std::fclose);
  if (!stream) throw trouble("read", file);
  std::error_code not_regular;
  const std::uintmax_t size = fs::file_size(file, not_regular);
  std::string bytes;
  if (!not_regular && size <= most_bytes) {
    require_memory(static_cast<double>(size),
                   [&] { return fmt::format("reading '{}'", file.string()); });
    bytes.reserve(size);
  }
  std::array<char, 65536> piece;
  while ((not_regular ? bytes.size() : size) <= most_bytes) {
    bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), stream.get()));
    if (std::ferror(stream.get()) != 0) throw trouble("read", file);
    if (std::feof(stream.get()) != 0 && bytes.size() <= most_bytes) return bytes;
    if (bytes.size() > most_bytes) break;
  }
  throw UsageError(fmt::format("'{}' is larger than the limit of {:g} MiB", file.string(),
                               static_cast<double>(most_bytes) * 0x1p-20));
}

void replace_file(const fs::path& file, std::string_view bytes) {
  static std::atomic<int> drafts;
  const fs::path real = fs::weakly_canonical(file);
  const std::string draft = fmt::format("{}.{}-{}.part", real.string(), getpid(), ++drafts);
  const File stream(std::fopen(draft.c_str(), "wbe"), std::fclose);
  if (struct stat old{}; stream && stat(real.c_str(), &old) == 0)
    fchmod(fileno(stream.get()), old.st_mode);
  if (stream && std::fwrite(bytes.data(), 1, bytes.size(), stream.get()) == bytes.size() &&
      std::fflush(stream.get()) == 0 && fsync(fileno(stream.get())) == 0 &&
      std::rename(draft.c_str(), real.c_str()) == 0)
    return;
  const int cause = errno;
  std::remove(draft.c_str());
  errno = cause;
  throw trouble("write", file);
}

fs::path own_library() {
  static const fs::path library = [] {
    static const char in_this_library = 0;
    Dl_info info{};
    dladdr(&in_this_library, &info);
    return fs::canonical(info.dli_fname);
  }();
  return library;
}

fs::path own_folder() { return own_library().parent_path(); }

}  // namespace opdiff
