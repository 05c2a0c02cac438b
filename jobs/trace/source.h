// A trace on disk: what it holds, with none of its elements read. docs/trace-files.md has the
// forms.
#pragma once

#include <opdiff/fixtures/files/files.h>
#include <opdiff/ops/case.h>

#include <set>

namespace opdiff::trace {

/// The operator that made a tensor. Inputs and constants are roles, with the names of entries.
struct RecordedCall {
  std::string op;
  Settings inputs;             ///< these follow the result's rows
  Settings constants;          ///< no earlier layer has a part in these
  Sweep options;               ///< of several values, the one that fits the reference holds
  std::vector<Index> columns;  ///< of the result, if the constants give only those
  std::string slack;           ///< for each row of the constants: how far a rounding is amplified
};

struct Entry {
  std::string name;                      ///< within its step
  std::string label;                     ///< as its file has it
  const StoredTensor* stored = nullptr;  ///< entries with the same elements share it
  Shape shape;
  bool is_constant = false;
  std::shared_ptr<const RecordedCall> call;
  std::vector<std::string> terms;  ///< the entries that it is the sum of
};

struct Step {
  std::vector<Entry> entries;
  std::optional<std::vector<double>> tokens;
  std::vector<Entry> empty;  ///< those with no element
};

struct Trace {
  std::string path;
  std::shared_ptr<std::vector<StoredTensor>> tensors;
  std::vector<Step> steps;
  bool is_recorded = false;  ///< by one of opdiff's recorders
  bool is_ordered = false;   ///< if not, its order is that of the names
  std::vector<std::string> unreadable;
  DType precision = DType::fp64;  ///< of a noise run
};

/// A file, or a folder of them. Throws `UsageError`, naming the file and the cause.
Trace open_trace(const std::string& path);

/// The narrowest format of those of its tensors, or a narrower one if most values fit that and so
/// were widened to be saved.
DType precision_of(const Trace& trace, const std::set<const StoredTensor*>& among);

/// The steps of tensors that have nothing but names.
void arrange_bare(Trace& trace);

/// The relative error of one rounding.
double rounding_of(DType dtype);
DType narrower(DType one, DType another);

}  // namespace opdiff::trace
