#include <opdiff/jobs/trace/sample.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/jobs/trace/margins.h>
#include <opdiff/jobs/trace/measure.h>

#include <numeric>

namespace opdiff::trace {
namespace {

std::vector<Index> counting(Index first, Index count) {
  std::vector<Index> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

class Builder {
 public:
  Builder(const Site& site, Side side) : site_(site), side_(side), call_(*site.pair->entry->call) {}

  Sample sample;

  /// Each row of the result comes from the same row of the inputs.
  void take_rows() {
    const Shape& shape = site_.pair->entry->shape;
    const Index count = std::ssize(site_.rows);
    const Index all = element_count(shape) / site_.width;
    const Shape own = shape.size() == 4 && !call_.slack.empty() ? Shape{count, shape[2], shape[3]}
                                                                : Shape{count, site_.width};
    sample.result = reshaped(Elements(site_.pair->on(side_)).rows(site_.rows, site_.width), own);
    for (const auto& [role, name] : call_.inputs) {
      const Elements input(pair_of(name).on(side_));
      const Tensor rows = input.rows(site_.rows, std::max<Index>(input.size() / all, 1));
      sample.inputs.assign(role, rows.size() == sample.result.size() ? reshaped(rows, own) : rows);
    }
    take_constants();
    // Constants with a slack are tables, which have a row for each of the result's.
    if (!call_.slack.empty()) {
      const std::vector<Index> places = counting(0, count);
      sample.inputs.assign("positions",
                           make_tensor(DType::int64, {count}, {places.begin(), places.end()}));
    }
    if (call_.columns.empty()) return;
    for (const Index column : call_.columns) {
      if (column < 0 || column >= own[1]) throw UsageError("a column is past the end");
    }
    sample.result = take(call_.columns, sample.result, 1);
  }

  /// Some neighbouring queries of one sequence, and the keys up to theirs. Tensors are recorded as
  /// [batch, tokens, heads, dim].
  void take_queries() {
    const Shape& shape = site_.pair->entry->shape;
    if (shape.size() != 4) throw UsageError("its result does not have 4 axes");
    const Index batch = site_.worst_row / shape[1];
    const Index end =
        std::min(shape[1], std::max(site_.worst_row % shape[1] + 1, margins::sample_rows));
    const Index first = std::max<Index>(end - margins::sample_rows, 0);
    const Range* causal = find_named(call_.options, "causal");
    const bool is_causal = causal != nullptr && causal->values[0] != "none";
    std::vector<Index> queries;
    std::vector<Index> keys;
    for (const auto& [role, name] : call_.inputs) {
      const Pair& input = pair_of(name);
      const bool is_query = sample.inputs.size() == 0;
      if (input.entry->shape.size() != 4) throw UsageError(role + " does not have 4 axes");
      const Index length = input.entry->shape[1];
      std::vector<Index>& rows = is_query ? queries : keys;
      if (rows.empty()) {
        const Index seen = is_causal ? std::max<Index>(length - (shape[1] - end), 1) : length;
        rows = without_padding(input, is_query ? counting((batch * length) + first, end - first)
                                               : counting(batch * length, seen));
      }
      sample.inputs.assign(role, by_head(input, rows));
    }
    sample.result = by_head(*site_.pair, queries);
    take_constants();
  }

 private:
  [[nodiscard]] const Pair& pair_of(const std::string& name) const {
    const Pair* pair = site_.step->find(name);
    if (pair == nullptr) throw UsageError(name + " is not in the trace");
    return *pair;
  }

  static std::vector<Index> without_padding(const Pair& pair, const std::vector<Index>& rows) {
    const Tensor values =
        Elements(pair.reference).rows(rows, pair.entry->shape[2] * pair.entry->shape[3]);
    std::vector<Index> kept;
    for (Index i = 0; i < std::ssize(rows); ++i) {
      const Tensor row = values[i];
      if (std::any_of(row.data, row.data + row.bytes(),
                      [](std::byte b) { return b != std::byte{}; }))
        kept.push_back(rows[i]);
    }
    if (kept.empty()) throw UsageError("its inputs are all zeros");
    return kept;
  }

  [[nodiscard]] Tensor by_head(const Pair& pair, const std::vector<Index>& rows) const {
    const Shape& shape = pair.entry->shape;
    return reshaped(Elements(pair.on(side_)).rows(rows, shape[2] * shape[3]),
                    {1, std::ssize(rows), shape[2], shape[3]})
        .swap_axes(1, 2);
  }

  void take_constants() {
    for (const auto& [role, name] : call_.constants) {
      const Pair& pair = pair_of(name);
      // An engine that records no calls may hold its constants in any format.
      sample.is_exact = sample.is_exact && (pair.on(side_) || site_.pair->target_entry->call);
      const Elements constant(pair.on(side_) ? pair.on(side_) : pair.reference);
      const Shape& shape = pair.entry->shape;
      std::vector<Index> rows = site_.rows;
      rows.resize(std::max<std::size_t>(rows.size(), 2), rows[0]);  // no table has only one
      Tensor tensor = shape.empty() || call_.slack.empty() ? reshaped(constant.whole(), shape)
                                                           : constant.rows(rows, shape.back());
      if (shape.empty()) tensor = broadcast(tensor, sample.result.shape);
      sample.inputs.assign(role, tensor);
    }
  }

  const Site& site_;
  Side side_;
  const RecordedCall& call_;
};

/// The loosest path that a framework's own modules need.
std::string path_for(DType dtype, DType precision) {
  if (dtype != DType::fp32) return std::string(name_of(dtype)) + "-eager";
  return precision == DType::tf32 ? "tf32-truncated" : "fp32";
}

}  // namespace

std::vector<Index> rows_to_judge(const std::vector<float>& errors, Index worst_row) {
  std::vector<Index> live;
  for (Index row = 0; row < std::ssize(errors); ++row) {
    if (errors[row] >= 0) live.push_back(row);
  }
  if (std::ssize(live) <= margins::sample_rows) return live;
  std::set<Index> chosen = {worst_row};
  for (const Index i : evenly_spaced(std::ssize(live), margins::sample_rows - margins::worst_rows))
    chosen.insert(live[i]);
  std::ranges::sort(live, {}, [&](Index row) { return std::pair(-errors[row], row); });
  for (auto row = live.begin(); std::ssize(chosen) < margins::sample_rows; ++row)
    chosen.insert(*row);
  return {chosen.begin(), chosen.end()};
}

Index width_of(const Pair& pair, const Trace& reference) {
  const Shape& shape = pair.entry->shape;
  const RecordedCall* call = pair.entry->call.get();
  const bool is_rowwise = call != nullptr && call->slack.empty() && call->inputs.size() < 3;
  if (is_rowwise && !shape.empty()) return shape.back();
  return reference.is_recorded && shape.size() == 4 ? shape[2] * shape[3] : row_width(shape);
}

std::optional<Sample> sample_of(const Site& site, Side side, DType precision) {
  const RecordedCall& call = *site.pair->entry->call;
  for (const auto& [role, name] : call.inputs) {
    const Pair* input = site.step->find(name);
    if (input == nullptr || !input->on(side)) return {};
  }
  Builder builder(site, side);
  if (find_operator(call.op).definition.find("kv_len") != nullptr) {
    builder.take_queries();
  } else {
    builder.take_rows();
  }
  Sample& sample = builder.sample;
  DType dtype = size_of(sample.result.dtype) == 2 ? sample.result.dtype : DType::fp32;
  if (size_of(precision) == 2 && fits(sample.result, precision)) dtype = precision;
  sample.is_exact = sample.is_exact && (precision == dtype || precision == DType::tf32);
  const auto settle = [&](const Tensor& tensor) {
    if (is_integer(tensor.dtype) || tensor.dtype == dtype) return tensor;
    sample.is_exact = sample.is_exact && fits(tensor, dtype);
    return converted(tensor, dtype);
  };
  sample.result = settle(sample.result);
  for (const auto& [role, tensor] : Tensors(sample.inputs))
    sample.inputs.assign(role, settle(tensor));
  sample.statement = {call.op, {path_for(dtype, precision)}};
  return std::move(sample);
}

}  // namespace opdiff::trace
