#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/quality/scores.h>

#include <fmt/format.h>

#include <cmath>
#include <set>

namespace opdiff::quality {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    const std::string name = lower_case(file.filename());
    // lm-evaluation-harness logs each question in samples_TASK_DATE.jsonl.
    if (contains(split(".csv .tsv .json .jsonl", " "), fs::path(name).extension().string()) &&
        !name.starts_with("samples_") && !name.starts_with('.') && fs::is_regular_file(file) &&
        file.parent_path().filename() != ".ipynb_checkpoints")
      files.push_back(file);
  }
  if (files.empty()) throw UsageError(fmt::format("'{}' has no CSV or JSON file", folder.string()));
  std::ranges::sort(files);
  return files;
}

}  // namespace

Scores parse_scores(const std::string& bytes, const std::string& source) {
  try {
    const std::string text = decoded(bytes);
    const std::size_t start = text.find_first_not_of(" \t\n");
    if (start == std::string::npos) throw UsageError("it is empty");
    // A title may start with a word in brackets.
    const bool is_json =
        text[start] == '{' ||
        (text[start] == '[' && std::isalpha(static_cast<unsigned char>(text[start + 1])) == 0);
    Scores scores = is_json ? json_scores(text) : table_scores(text);
    if (scores.empty()) {
      throw UsageError(
          "it has no scores: they can be JSON, numbers alone, or a table with a header, parted by "
          "commas, semicolons or tabs");
    }
    for (Score& score : scores) {
      if (std::abs(score.value) > 1e100) score.problem = "a score is over the limit of 1e100";
      if (!score.problem.empty()) score.problem = fmt::format("{}: {}", source, score.problem);
    }
    return scores;
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("{}: {}", source, error.what()));
  }
}

Scores read_scores(const std::vector<std::string>& paths) {
  Scores all;
  std::set<fs::path> taken;
  std::set<std::string> runs;
  for (const fs::path path : paths) {
    for (const fs::path& file : fs::is_directory(path) ? files_in(path) : std::vector{path}) {
      const std::string source = fmt::format("'{}'", file.string());
      std::error_code is_pipe;
      bool is_repeated = !taken.insert(fs::canonical(file, is_pipe)).second && !is_pipe;
      for (Score& score : parse_scores(read_file(file, std::size_t{1} << 26), source)) {
        if (!score.run.empty() && !runs.insert(score.run + score.name).second) is_repeated = true;
        all.push_back(std::move(score));
      }
      if (is_repeated) throw UsageError(source + " holds a run that was given already");
    }
  }
  return all;
}

}  // namespace opdiff::quality
