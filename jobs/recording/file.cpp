#include <opdiff/jobs/recording/recording.h>

#include <opdiff/core/json.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <set>
#include <span>

namespace opdiff {
namespace {

constexpr FileFormat recording_format{"opdiff-recording", 1};

std::string hex_of(const Tensor& tensor) {
  const Tensor elements = contiguous(tensor);
  return fmt::format("{:02x}",
                     fmt::join(std::span(elements.as<const std::uint8_t>(), elements.bytes()), ""));
}

Tensor tensor_of(const TensorSpec& spec, const std::string& hex) {
  const std::size_t bytes = element_count(spec.shape) * size_of(spec.dtype);
  if (hex.size() != 2 * bytes ||
      hex.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
    throw UsageError(fmt::format("the output {} must be {} hex digits", spec.name, 2 * bytes));
  }
  Tensor tensor = Tensor::empty(spec.dtype, spec.shape);
  for (std::size_t i = 0; i < bytes; ++i) {
    std::from_chars(&hex[2 * i], &hex[(2 * i) + 2], tensor.as<std::uint8_t>()[i], 16);
  }
  return tensor;
}

RecordedSection section_of(const Json& json) {
  RecordedSection section{json.at("target"), settings_of(json.at("identity"))};
  std::set<std::string> seen;
  for (const Json& entry : json.at("calls")) {
    RecordedCall call{read_case(entry.at("case").get<std::string>()), entry.at("input_hash"),
                      settings_of(entry.at("details"))};
    for (const TensorSpec& spec : find_operator(call.c.op).definition.signature(call.c).outputs) {
      call.outputs.assign(spec.name, tensor_of(spec, entry.at("outputs").at(spec.name)));
    }
    if (!seen.insert(to_text(call.c)).second)
      throw UsageError(fmt::format("'{}' is there twice", to_text(call.c)));
    section.calls.push_back(std::move(call));
    const Case& first = section.calls.front().c;
    const Case& last = section.calls.back().c;
    if (last.op != first.op || last.path.name != first.path.name) {
      throw UsageError(fmt::format("'{}' is in a section of {} on {}", to_text(last), first.op,
                                   first.path.name));
    }
  }
  if (section.calls.empty()) throw UsageError("a section has no calls");
  return section;
}

}  // namespace

std::string to_json(const Recording& recording) {
  Json sections = Json::array();
  for (const RecordedSection& section : recording.sections) {
    Json calls = Json::array();
    for (const RecordedCall& call : section.calls) {
      Json outputs;
      for (const auto& [name, tensor] : call.outputs) outputs[name] = hex_of(tensor);
      calls.push_back({{"case", to_text(call.c)},
                       {"input_hash", call.input_hash},
                       {"details", object_of(call.details)},
                       {"outputs", outputs}});
    }
    sections.push_back(
        {{"target", section.target}, {"identity", object_of(section.identity)}, {"calls", calls}});
  }
  return json_text(recording_format.with({{"sections", sections}}));
}

Recording read_recording(const std::filesystem::path& file) {
  Recording recording;
  read_json(file, [&](const Json& json) {
    recording_format.require(json);
    for (const Json& section : json.at("sections"))
      recording.sections.push_back(section_of(section));
  });
  return recording;
}

}  // namespace opdiff
