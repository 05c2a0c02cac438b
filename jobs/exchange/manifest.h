#pragma once

#include <opdiff/ops/layout.h>

#include <filesystem>

namespace opdiff {

struct ExportedCase {
  std::string name;  ///< of its files, up to the extension
  Case c;
  std::string input_hash;
};

struct ExportedSection {
  Layout layout;  ///< only its axes
  bool whole_suite = true;
  std::vector<std::string> gaps;
  std::vector<ExportedCase> cases;  ///< of one operator on one path; never empty
};

/// A case whose inputs cannot be made again, and are read from the folder.
struct GivenCase {
  static constexpr std::string_view format = "opdiff-call";
  static constexpr int version = 1;

  std::string origin;
  Case c;
  std::string input_hash;

  [[nodiscard]] std::string name() const { return c.op; }
  [[nodiscard]] std::string input_file() const { return "inputs/" + name() + ".safetensors"; }
};

/// The list of an exported folder's cases.
struct Manifest {
  static constexpr std::string_view format = "opdiff-cases";
  static constexpr int version = 1;

  std::string tier;
  std::vector<ExportedSection> sections;
  std::optional<GivenCase> given;  ///< in place of those
};

void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);

/// Throws `UsageError`, naming the file and the cause.
Manifest read_manifest(const std::filesystem::path& folder);

/// The axes of a tensor in the order in which its file has them, which is its order in memory.
std::vector<std::size_t> order_in_file(const Layout& layout, const TensorSpec& spec);

}  // namespace opdiff
