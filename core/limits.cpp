#include <opdiff/core/limits.h>

#include <opdiff/core/errors.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <unistd.h>
#include <algorithm>
#include <filesystem>
#include <fstream>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

struct Ceiling {
  double bytes;
  std::string_view source;
};

/// Containers and Slurm set this, and kill a process that passes it. Any group above counts too.
void lower_to_control_groups(Ceiling& ceiling) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_old = line.find(":memory:") != std::string::npos;
    if (!is_old && !line.starts_with("0::")) continue;
    fs::path folder = is_old ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
    for (const fs::path& step : fs::path(line.substr(line.find(':', line.find(':') + 1) + 1))) {
      folder /= step.relative_path();
      double bytes = 0;
      if (std::ifstream(folder / (is_old ? "memory.limit_in_bytes" : "memory.max")) >> bytes &&
          bytes < ceiling.bytes)
        ceiling = {bytes, "its control group allows"};
    }
  }
}

Ceiling lowest_ceiling() {
  Ceiling ceiling{
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE)),
      "this machine has"};
  lower_to_control_groups(ceiling);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{};
        getrlimit(resource, &limit) == 0 && static_cast<double>(limit.rlim_cur) < ceiling.bytes)
      ceiling = {static_cast<double>(limit.rlim_cur), "ulimit allows"};
  }
  return ceiling;
}

/// The place of the last character of the string or the comment that starts at `at`.
std::size_t end_of_toml_text(std::string_view text, std::size_t at) {
  const char mark = text[at];
  if (mark == '#') return std::min(text.find('\n', at), text.size()) - 1;
  const std::string end(text.substr(at).starts_with(std::string(3, mark)) ? 3 : 1, mark);
  for (at += end.size(); at < text.size() && !text.substr(at).starts_with(end); ++at) {
    if (mark == '"' && text[at] == '\\') ++at;
  }
  // A long string's last characters may be quotes too.
  return end.size() == 1 ? at : std::min(text.find_first_not_of(mark, at), text.size()) - 1;
}

}  // namespace

void require_memory(double bytes, const std::function<std::string()>& task) {
  if (bytes < 0x1p26) return;  // a small case never pays for asking
  static const Ceiling ceiling = lowest_ceiling();
  if (bytes <= ceiling.bytes) return;
  throw UsageError(fmt::format("{} needs about {:.3g} GiB of memory; {} {:.3g}", task(),
                               bytes * 0x1p-30, ceiling.source, ceiling.bytes * 0x1p-30));
}

void require_shape(std::string_view name, const Shape& shape) {
  constexpr std::size_t most_axes = 64;  // as in NumPy
  if (shape.size() > most_axes) {
    throw UsageError(
        fmt::format("{:.200} has {} axes; the limit is {}", name, shape.size(), most_axes));
  }
  double count = 1;
  for (const Index size : shape) count *= static_cast<double>(std::max<Index>(size, 1));
  if (count > 0x1p40 || std::ranges::any_of(shape, [](Index size) { return size < 0; })) {
    throw UsageError(fmt::format("{:.200} has the impossible shape {}; the limit is 2^40 elements",
                                 name, shape));
  }
}

// The parser's own callback could count these, but takes quadratic time on arrays.
void require_json_limits(std::string_view text, Keys keys) {
  constexpr std::size_t most_levels = 64;
  constexpr Index most_values = 30'000'000;
  constexpr Index most_keys = 50'000;
  std::vector<Index> keys_so_far;  // in each open list or object
  Index values = 0;
  Index comparisons = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') quoted = !quoted;
    if (quoted && letter == '\\') ++i;
    if (quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (opens) keys_so_far.push_back(0);
    if (keys_so_far.empty()) continue;
    if (letter == ':' && keys == Keys::ordered) comparisons += keys_so_far.back()++;
    if (letter == ']' || letter == '}') keys_so_far.pop_back();
    if (keys_so_far.size() > most_levels)
      throw UsageError(fmt::format("it is nested more than {} levels deep", most_levels));
    if ((opens || letter == ',') && ++values > most_values)
      throw UsageError("it is over the limit of 30 million values");
    if (comparisons > most_keys * most_keys / 2)
      throw UsageError("it is over the limit of 50,000 keys in an object, or fewer in several");
  }
  require_memory((2 * static_cast<double>(text.size())) + (128 * static_cast<double>(values)),
                 [] { return "reading it"; });
}

void require_toml_limits(std::string_view text) {
  constexpr int most_levels = 16;
  int dots = 0;
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"' || letter == '\'' || letter == '#') at = end_of_toml_text(text, at);
    if (letter == '=' || letter == ',' || letter == '\n') dots = 0;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '.' && ++dots >= most_levels) ||
        ((letter == '[' || letter == '{') && ++depth > most_levels))
      throw UsageError(fmt::format("it is nested more than {} levels deep", most_levels));
  }
}

}  // namespace opdiff
