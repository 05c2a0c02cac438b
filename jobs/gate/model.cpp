// What a model's files say of it, so that a change is named and not only seen in a hash.
#include <opdiff/jobs/gate/facts.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/gate/protocol.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <fstream>

namespace opdiff::gate {
namespace {

/// The head of a GGUF file of version 2 or 3. Throws `std::runtime_error` if it is none.
class GgufHead {
 public:
  explicit GgufHead(const fs::path& file) : stream_(file, std::ios::binary) {
    stream_.exceptions(std::ios::failbit);
  }

  Settings read() {
    if (bytes(4) != "GGUF" || (number(4) | 1) != 3) throw UsageError("no GGUF");
    const std::uint64_t tensors = number(8);
    Settings facts;
    for (std::uint64_t entries = number(8); entries > 0; --entries) {
      const std::string key = bytes(number(8));
      const std::string text = value(number(4));
      const bool is_a_label = key.starts_with("general.") && key != "general.architecture";
      if (!is_a_label && is_text(key) && facts.size() < 200) facts.push_back({key, text});
    }
    std::map<std::string, Index> types;
    for (std::uint64_t i = 0; i < tensors; ++i) {
      bytes(number(8));
      bytes(8 * number(4));
      ++types[name_of_type(number(4))];
      bytes(8);
    }
    Words counts;
    for (const auto& [type, count] : types) counts.push_back(fmt::format("{} x {}", count, type));
    facts.insert(facts.begin(), {"quantisation", fmt::to_string(fmt::join(counts, ", "))});
    return facts;
  }

 private:
  static std::string name_of_type(std::uint64_t type) {
    static const Words names = split(
        "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS "
        "IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - "
        "- - MXFP4",
        " ");
    return type < names.size() && names[type] != "-" ? names[type] : fmt::format("type {}", type);
  }

  std::string bytes(std::uint64_t count) {
    if (count > left_) throw UsageError("too long");
    left_ -= count;
    std::string text(count, '\0');
    stream_.read(text.data(), std::ssize(text));
    return text;
  }

  std::uint64_t number(int width) {
    std::uint64_t result = 0;
    const std::string text = bytes(width);
    for (int i = width; i-- > 0;) result = result << 8 | static_cast<unsigned char>(text[i]);
    return result;
  }

  std::string scalar(std::uint64_t type) {
    constexpr std::array widths = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};
    if (type >= widths.size() || widths[type] == 0) throw UsageError("no such type");
    const std::uint64_t bits = number(widths[type]);
    if (type == string_type) return bytes(bits);
    if (type == 6) return fmt::to_string(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    return type == 12 ? fmt::to_string(std::bit_cast<double>(bits)) : fmt::to_string(bits);
  }

  std::string value(std::uint64_t type) {
    if (type != array_type) {
      const std::string text = scalar(type);
      return text.size() <= 64 && is_text(text) ? text : sha256(text);
    }
    const std::uint64_t element = number(4);
    const std::uint64_t count = number(8);
    std::string all;
    for (std::uint64_t i = 0; i < count; ++i) all += scalar(element) + '\0';
    return fmt::format("{} entries, {:.16}", count, sha256(all));
  }

  static constexpr std::uint64_t string_type = 8;
  static constexpr std::uint64_t array_type = 9;

  std::ifstream stream_;
  std::uint64_t left_ = 1 << 28;
};

Settings facts_within(const fs::path& file) {
  try {
    if (file.filename() != "config.json") return GgufHead(file).read();
    Settings facts;
    for (const auto& [name, value] : entries_of(read_file(file, largest_input))) {
      if (name == "quantization_config" || name.ends_with("dtype"))
        facts.push_back({"quantisation." + name, shortened(value, 400)});
    }
    return facts;
  } catch (const std::runtime_error&) {
    return {};  // its hash says all that can be said
  }
}

}  // namespace

std::string hash_of(const fs::path& file) {
  const Settings facts = opdiff::facts_of(snapshot_of_file(file));
  const std::string& hash = find_named(facts, "target.sha256")->value;
  return hash.starts_with("unknown") ? sha256_of_file(file) : hash;
}

Settings facts_of_model(const std::string& prefix, const fs::path& path) {
  Settings facts = {{prefix + ".path", path.filename()}};
  const auto add = [&](const std::string& name, const fs::path& file) {
    facts.push_back({name + ".sha256", hash_of(file)});
    for (const auto& [key, value] : facts_within(file))
      assign(facts, fmt::format("{}.{}", name, key), value);
  };
  if (fs::is_directory(path)) {
    for (const fs::path& file : files_in(path)) {
      if (file.extension() != ".md") add(prefix + '/' + file.string(), path / file);
    }
    if (facts.size() == 1) throw UsageError(fmt::format("'{}' has no files", path.string()));
    return facts;
  }
  add(prefix, path);
  // An engine is given only the first part of a split GGUF file.
  const std::string name = path.filename();
  if (name.find("-00001-of-") == std::string::npos) return facts;
  const auto parts = matching_files(path.parent_path(), replaced(name, "-00001-of-", "-*-of-"));
  for (std::size_t i = 1; i < parts.size(); ++i)
    add(fmt::format("{}/part{}", prefix, i + 1), path.parent_path() / parts[i]);
  return facts;
}

}  // namespace opdiff::gate
