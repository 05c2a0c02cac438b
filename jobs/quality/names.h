// The names of metrics, such as "gsm8k/exact_match/strict_match", and what a heading means.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opdiff::quality {

constexpr std::size_t longest_name = 1000;

enum class Side : std::uint8_t { before, after, unstated };
enum class Better : std::uint8_t { higher, lower, unknown };

/// What a column of a table holds, or a member of a JSON object. The first three make up a name.
enum class Role : std::uint8_t {
  task,
  metric,
  filter,
  run,      ///< tells one repeat from another
  remark,   ///< such as a date or a standard error
  summary,  ///< such as a mean
  value,    ///< a score that adds nothing to the name, as "value" or "run 2"
  other,
};

/// Lower case, with one underscore for any spaces and hyphens, and no "(%)".
std::string plain_name(std::string_view text);

/// These take plain names.
Role role_of(const std::string& heading);
Side side_of(const std::string& heading);
Better direction_of(const std::string& name);
bool mentions_a_loss(const std::string& name);
/// Such as a perplexity.
bool is_never_zero(const std::string& name);
/// Such as the label of a row of means.
bool names_a_statistic(const std::string& label);

/// `name`, and then the parts of `text` between slashes or commas.
std::string joined(const std::string& name, std::string_view text);

/// Whether each part of the pattern, in which * is any text, is one of the name's.
bool selects(const std::string& pattern, const std::string& name);

}  // namespace opdiff::quality
