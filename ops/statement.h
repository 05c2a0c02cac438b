#pragma once

#include <opdiff/ops/definition.h>
#include <opdiff/ops/layout.h>

#include <functional>
#include <string>
#include <vector>

namespace opdiff {

/// What a kernel states about itself. Python's keywords, a test's or a plugin's text, --set and a
/// suite file all fill it through `set`. docs/statements.md lists the names.
struct Statement {
  std::string op;
  std::vector<std::string> paths;
  Sweep sweep;                                  ///< sizes and options
  Sweep multiples;                              ///< of sizes
  std::vector<std::string> conditions;          ///< such as "q_len==kv_len"
  std::function<bool(const Arguments&)> where;  ///< may be empty
  Index max_shapes = 0;                         ///< in either tier; 0 for no cap
  std::vector<Settings> shapes;                 ///< a model's own, besides the usual ones
  Layout layout;
  bool deterministic = false;
  bool invariant = false;  ///< whether to compare bits across batch sizes and padding
  bool far = true;         ///< whether strided tensors get offsets past 2^31, in the full tier
  double timeout = 0;      ///< seconds for one call in a worker; 0 to leave it to opdiff
  std::string framework;   ///< for a Python function
  std::string device;      ///< the same
  Sweep entries;           ///< all that `set` was given

  /// Replaces what was stated under that name. Throws `UsageError` for a value that cannot be.
  void set(Range entry);
  /// Adds a shape for each way of taking one value from every list.
  void add_shapes(const Sweep& lists);
  /// Adds all that `other` states. Where both state something, `other` wins.
  void merge(const Statement& other);

  /// Throws `UsageError` for a size or an option that the operator lacks.
  void validate(const Definition& definition) const;

  /// The multiples that a case's sizes must be, for the layout too.
  [[nodiscard]] Sweep multiples_for(const Definition& definition, const Case& c) const;
  /// Which limit on sizes the case breaks; empty if none.
  [[nodiscard]] std::string objection(const Definition& definition, const Case& c) const;
};

/// Throws `UsageError` if it has several.
const std::string& only_value(const Range& entry);

/// The size or option that an operator must have for the entry to apply; empty if it suits any.
std::string setting_named_by(const Range& entry);

/// Reads a line such as "gemm path=bf16,fp16 multiple_of.k=16 axes.b=n,k".
Statement parse_statement(std::string_view text);

/// The entries, each as KEY=VALUE.
std::vector<std::string> words_of(const Sweep& entries);

}  // namespace opdiff
