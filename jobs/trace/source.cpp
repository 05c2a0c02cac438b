#include <opdiff/jobs/trace/source.h>

#include <opdiff/core/json.h>
#include <opdiff/core/limits.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/trace/elements.h>
#include <opdiff/jobs/trace/names.h>
#include <opdiff/ops/fields.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <limits>
#include <map>
#include <set>

namespace opdiff::trace {
namespace {

namespace fs = std::filesystem;

constexpr FileFormat trace_format{"opdiff-trace", 1};
constexpr Index most_tokens = 1 << 24;

StoredFile open_file(const fs::path& file) try {
  return tensor_files().open(file);
} catch (const UsageError& error) {
  throw UsageError(fmt::format("'{}': {}", file.string(), error.what()));
}

/// Its tensors are named by their files' paths.
StoredFile open_folder(const fs::path& folder) {
  constexpr std::array extensions = {".npy", ".npz", ".safetensors", ".h5", ".hdf5"};
  std::set<fs::path> files;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (contains(extensions, lower_case(file.extension())) &&
        !file.filename().string().starts_with('.'))
      files.insert(file);
  }
  StoredFile all;
  for (const fs::path& file : files) {
    StoredFile one = open_file(file);
    if (files.size() == 1 && lower_case(file.extension()) != ".npy") return one;
    const std::string stem = file.lexically_relative(folder).replace_extension();
    for (StoredTensor& tensor : one.tensors) {
      tensor.name = tensor.name.empty() ? stem : stem + '/' + tensor.name;
      all.tensors.push_back(std::move(tensor));
    }
  }
  return all;
}

/// NumPy and HDF5 hold bf16 as bits, and have integers that opdiff lacks.
void settle_type(StoredTensor& stored) {
  if (stored.name.empty()) stored.name = "array";
  if (stored.dtype) return;
  if (stored.type == "uint32" || stored.type == "U32") stored.dtype = DType::int32;
  if (stored.type == "uint64" || stored.type == "U64") stored.dtype = DType::int64;
  if (stored.bits_width == 2) stored.dtype = DType::bf16;
}

std::shared_ptr<RecordedCall> read_call(const Json& json) {
  auto call = std::make_shared<RecordedCall>(
      RecordedCall{.op = json.at("op"),
                   .inputs = settings_of(json.at("inputs")),
                   .constants = settings_of(json.value("constants", Json::object())),
                   .columns = json.value("columns", std::vector<Index>()),
                   .slack = json.value("slack", "")});
  const Json options = json.value("options", Json::object());
  for (const auto& [name, values] : options.items()) {
    Range& range = call->options.emplace_back(Range{name});
    for (const Json& value : values.is_array() ? values : Json::array({values}))
      range.values.push_back(value.is_string() ? value.get<std::string>() : value.dump());
    if (range.values.empty()) throw UsageError(fmt::format("the option {} has no value", name));
  }
  return call;
}

void read_steps(Trace& trace, const Settings& metadata) try {
  const Json header = object_of(metadata);
  trace_format.require({{"format", header.at("format")},
                        {"version", parse_json(header.at("version").get<std::string>())}});
  std::map<std::string, const StoredTensor*> by_key;
  for (const StoredTensor& stored : *trace.tensors) by_key[stored.name] = &stored;
  for (const Json& entries : parse_json(header.at("steps").get<std::string>())) {
    const std::string prefix = fmt::format("{}/", trace.steps.size());
    Step& step = trace.steps.emplace_back();
    for (const Json& json : entries) {
      const std::string name = json.at("name");
      const StoredTensor* stored = by_key[json.value("key", prefix + name)];
      if (stored == nullptr) throw UsageError(fmt::format("it lists {}, and lacks it", name));
      const Shape shape = json.value("shape", stored->shape);
      require_shape(name, shape);
      if (element_count(shape) != element_count(stored->shape))
        throw UsageError(fmt::format("{} does not fill the shape {}", name, shape));
      step.entries.push_back({name, name, stored, shape, json.value("constant", false),
                              json.contains("call") ? read_call(json["call"]) : nullptr,
                              json.value("terms", std::vector<std::string>())});
    }
  }
  trace.is_recorded = trace.is_ordered = true;
} catch (const Json::exception& error) {
  throw UsageError(fmt::format("its list of steps is damaged: {:.200}", error.what()));
}

/// Takes out the tokens, and all that cannot be compared.
void sift(Trace& trace, Step& step) {
  std::erase_if(step.entries, [&](const Entry& entry) {
    const std::optional<DType> dtype = entry.stored->dtype;
    if (!dtype) trace.unreadable.push_back(fmt::format("{} ({})", entry.label, entry.stored->type));
    if (dtype && element_count(entry.shape) == 0) step.empty.push_back(entry);
    if (!dtype || element_count(entry.shape) == 0) return true;
    const bool is_short = entry.stored->type.ends_with("int16");
    if (!names_tokens(entry.name) || !(is_integer(*dtype) || is_short)) return false;
    if (element_count(entry.shape) > most_tokens)
      throw UsageError(fmt::format("{} is over the limit of {} tokens", entry.label, most_tokens));
    const Tensor tokens = Elements({entry.stored, entry.shape}).whole();
    std::vector<double> values = read_values(tokens);
    if (is_short) std::copy_n(tokens.as<const std::uint16_t>(), values.size(), values.begin());
    if (!step.tokens) step.tokens.emplace();
    step.tokens->insert(step.tokens->end(), values.begin(), values.end());
    return true;
  });
}

Tensor middle_of(const Entry& entry) {
  const Index size = element_count(entry.shape);
  const Index count = std::min<Index>(size, 1024);
  return Elements({entry.stored, entry.shape}).read((size - count) / 2, count);
}

/// Masks and small integers fit any format.
bool tells_nothing(const Tensor& part) {
  return fits(part, DType::e4m3fn) || fits(part, DType::e5m2);
}

}  // namespace

// A few tensors fit a narrower format by chance, as the embeddings of a 16-bit checkpoint do.
DType precision_of(const Trace& trace, const std::set<const StoredTensor*>& among) {
  constexpr Index tensors = 15;
  DType stated = DType::fp64;
  std::optional<DType> widest;
  std::vector<const Entry*> all;
  for (const Step& step : trace.steps) {
    for (const Entry& entry : step.entries) {
      const DType dtype = entry.stored->dtype.value_or(DType::int64);
      if (entry.is_constant || is_integer(dtype) || !among.contains(entry.stored)) continue;
      all.push_back(&entry);
      if (size_of(dtype) == 1) continue;
      widest = widest && narrower(*widest, dtype) == dtype ? widest : dtype;
      if (narrower(stated, dtype) != stated && !tells_nothing(middle_of(entry))) stated = dtype;
    }
  }
  stated = narrower(stated, widest.value_or(stated));
  std::map<DType, Index> votes;
  Index voters = 0;
  for (const Index i : all.empty() ? Shape() : evenly_spaced(std::ssize(all), tensors)) {
    const Tensor part = middle_of(*all[i]);
    if (tells_nothing(part)) continue;
    ++voters;
    for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32})
      votes[dtype] += static_cast<Index>(fits(part, dtype));
  }
  for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32}) {
    if (2 * votes[dtype] > voters) return narrower(stated, dtype);
  }
  return stated;
}

double rounding_of(DType dtype) { return format_of(dtype).epsilon() / 2; }

DType narrower(DType one, DType another) {
  return rounding_of(another) > rounding_of(one) ? another : one;
}

Trace open_trace(const std::string& path) {
  if (!fs::exists(path)) throw UsageError(fmt::format("'{}': there is no such file", path));
  StoredFile file = fs::is_directory(path) ? open_folder(path) : open_file(path);
  Trace trace{.path = path,
              .tensors = std::make_shared<std::vector<StoredTensor>>(std::move(file.tensors)),
              .is_ordered = file.is_ordered};
  try {
    if (trace.tensors->empty()) throw UsageError("it holds no tensor");
    for (StoredTensor& stored : *trace.tensors) settle_type(stored);
    const Setting* format = find_named(file.metadata, "format");
    if (format != nullptr && format->value == trace_format.name) {
      read_steps(trace, file.metadata);
    } else {
      arrange_bare(trace);
    }
    if (trace.steps.empty()) throw UsageError("it has no step");
    for (Step& step : trace.steps) sift(trace, step);
    for (const auto& [name, text] : file.metadata) {
      if (!names_tokens(name) || trace.steps.size() > 1 || trace.steps[0].tokens) continue;
      std::vector<double>& tokens = trace.steps[0].tokens.emplace();
      for (const std::string& word : split(text, "[], \n"))
        tokens.push_back(parse_integer("a token", word, 0, std::numeric_limits<Index>::max()));
    }
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("'{}': {}", path, error.what()));
  }
  // So that a later error names its file.
  for (StoredTensor& stored : *trace.tensors)
    stored.name = fmt::format("'{}', {}", path, stored.name);
  return trace;
}

}  // namespace opdiff::trace
