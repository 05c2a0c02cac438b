#include <opdiff/jobs/quality/names.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/text.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fnmatch.h>
#include <array>

namespace opdiff::quality {
namespace {

constexpr auto losses =
    "perplexity|ppl|loss|nll|bpb|wer|cer|ter|error|mse|rmse|mae|kl|kld|brier|fid|latency";
constexpr auto gains =
    "acc|accuracy|f1|em|match|bleu|chrf|rouge*|pass|mcc|auc|recall|precision|win|reward";

bool is_among(const char* patterns, const std::string& name) {
  return name.size() < 100 &&
         fnmatch(fmt::format("@({})", patterns).c_str(), name.c_str(), FNM_EXTMATCH) == 0;
}

}  // namespace

std::string plain_name(std::string_view text) {
  std::vector<std::string> words = split(folded(std::string(text)), " \t\r\n_-()[]%*:");
  const std::string name = fmt::to_string(fmt::join(words, "_"));
  return name.substr(0, name.find_last_not_of('.') + 1);
}

Role role_of(const std::string& heading) {
  // In the order of the roles.
  constexpr std::array patterns = {
      "@(task|benchmark|dataset|eval|subset|subject)?(s|?(_)name)",
      "metric?(s|?(_)name)",
      "filter",
      "@(run|repeat|repetition|rep|trial|seed|attempt|iteration)?(?(_)@(id|no|number|#))|id|#|"
      "no|index|row|random_seed",
      "|date|time|timestamp|*_at|note?(s)|comment?(s)|remark?(s)|description|version|n_shot|"
      "num_fewshot|n|count|samples|n_samples|num_samples|sample_len|sample_count|alias|unit|"
      "?(*_)@(stderr|std|stdev|stddev|sd|se|sem)?(,*)|unnamed*|delta|change|diff|difference",
      "mean|average|avg|median|min|max|total|?(grand_|sub)total|sum|overall",
      "value?(s)|score?(s)|result?(s)|runs|repeats|metrics|"
      "@(run|repeat|rep|trial|seed)?(_)?(#)+([0-9])"};
  const auto* const found = std::ranges::find_if(
      patterns, [&](const char* pattern) { return is_among(pattern, heading); });
  return static_cast<Role>(found - patterns.begin());
}

Side side_of(const std::string& heading) {
  if (is_among("before|baseline|old", heading)) return Side::before;
  return is_among("after|candidate|new", heading) ? Side::after : Side::unstated;
}

bool names_a_statistic(const std::string& label) {
  return role_of(label) == Role::summary ||
         is_among(
             "@(mean|average|avg|median|min|max|minimum|maximum|std*|st._dev|st_dev|sd|sem|se|"
             "variance|range)?(.)?(_*)|standard_@(dev|err)*|n|count",
             label);
}

bool mentions_a_loss(const std::string& name) {
  return std::ranges::any_of(split(name, "/_@"), std::bind_front(is_among, losses));
}

bool is_never_zero(const std::string& name) {
  return std::ranges::any_of(split(name, "/_@"),
                             std::bind_front(is_among, "perplexity|ppl|loss|nll|bpb|bits|latency"));
}

Better direction_of(const std::string& name) {
  std::vector<std::string> parts = split(name, "/");
  // A task may be named for anything, so the later parts count first.
  std::ranges::reverse(parts);
  for (const std::string& part : parts) {
    const std::vector<std::string> words = split(part, "_@");
    const bool is_a_gain = std::ranges::any_of(words, std::bind_front(is_among, gains));
    if (part.starts_with("bits_per")) return Better::lower;
    if (!mentions_a_loss(part)) {
      if (is_a_gain) return Better::higher;
      continue;
    }
    // In "error detection", the loss is only what the task is about.
    const bool ends_in_it = is_among(losses, words.back()) ||
                            is_among("rate|ms|s|mean|avg|div*|p+([0-9])|+([0-9])", words.back());
    return ends_in_it && !is_a_gain ? Better::lower : Better::unknown;
  }
  return Better::unknown;
}

std::string joined(const std::string& name, std::string_view text) {
  // Each score holds a copy.
  if (name.size() + text.size() > longest_name) {
    throw UsageError(
        fmt::format("the name '{:.80}...' is over 1,000 characters", name.empty() ? text : name));
  }
  std::string whole = name;
  for (const std::string& piece : split(text, "/,")) {
    // lm-evaluation-harness calls the lack of a filter "none".
    if (const std::string part = plain_name(piece); !part.empty() && part != "none")
      whole += (whole.empty() ? "" : "/") + part;
  }
  return whole;
}

bool selects(const std::string& pattern, const std::string& name) {
  const std::vector<std::string> parts = split(name, "/");
  std::string wanted = folded(pattern);
  std::ranges::replace_if(wanted, [](char letter) { return letter == ' ' || letter == '-'; }, '_');
  return std::ranges::all_of(split(wanted, "/,"), [&](const std::string& piece) {
    return piece == "none" || std::ranges::any_of(parts, [&](const std::string& part) {
             return fnmatch(piece.c_str(), part.c_str(), 0) == 0;
           });
  });
}

}  // namespace opdiff::quality
