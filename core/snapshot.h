// What ran, as plain data that is cheap to take. identity/ fills it, and hashes the files when a
// report is written.
#pragma once

#include <opdiff/core/setting.h>

#include <cstdint>
#include <memory>

namespace opdiff {

struct LoadedFile {
  enum class Role : std::uint8_t { target, library, source };

  Role role = Role::library;
  std::string path;   ///< of a source, it may be a Python package's folder
  std::string stamp;  ///< changes whenever the file does; empty if it had been replaced already
};

struct Snapshot {
  Settings facts;
  std::shared_ptr<const std::vector<LoadedFile>> files;  ///< may be null
};

}  // namespace opdiff
