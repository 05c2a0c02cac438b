#include <opdiff/check/own.h>
#include <opdiff/check/verify.h>
#include <opdiff/core/hash.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/exchange/manifest.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <map>
#include <set>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

/// By the name up to its first dot, in lower case.
using Files = std::map<std::string, std::vector<fs::path>>;

Files list_outputs(const fs::path& folder) {
  Files files;
  std::error_code missing;
  for (const fs::path& file :
       std::set<fs::path>(fs::directory_iterator(folder / "outputs", missing), {})) {
    const std::string name = lower_case(file.filename());
    if (!name.starts_with('.')) files[name.substr(0, name.find('.'))].push_back(file);
  }
  return files;
}

/// What a file offers, by name. A file of one tensor is called CASE.TENSOR.npy or, for a lone
/// result, CASE.npy.
std::vector<StoredTensor> offers_of(const fs::path& file, const Case& c, const NamedTensor& wanted,
                                    bool is_lone) {
  StoredFile stored = lower_case(file.extension()) == ".bin"
                          ? StoredFile{{raw_tensor(file, wanted.tensor.dtype, wanted.tensor.shape)}}
                          : tensor_files().open(file);
  if (const Setting* own = find_named(stored.metadata, "case");
      own != nullptr && own->value != to_text(c))
    throw UsageError(fmt::format("it is for the case '{}', not '{}'", own->value, to_text(c)));
  const std::string middle = file.stem().extension();
  for (StoredTensor& tensor : stored.tensors) {
    if (tensor.name.empty() && !middle.empty()) tensor.name = middle.substr(1);
    if (is_lone && (tensor.name.empty() || tensor.name == "arr_0")) tensor.name = wanted.name;
  }
  return stored.tensors;
}

void read_output(const std::vector<fs::path>& files, const Case& c, const NamedTensor& wanted,
                 bool is_lone) {
  const fs::path* source = nullptr;
  std::vector<std::string> others;
  const auto trouble = [&](const fs::path& file, std::string_view cause) {
    return UsageError(fmt::format("'{}', tensor {}: {}", file.string(), wanted.name, cause));
  };
  for (const fs::path& file : files) {
    try {
      for (const StoredTensor& stored : offers_of(file, c, wanted, is_lone)) {
        if (lower_case(stored.name) != wanted.name) {
          if (others.size() < 8)
            others.push_back(stored.name.empty() ? "one with no name" : stored.name);
          continue;
        }
        if (source != nullptr)
          throw UsageError(fmt::format("'{}' has it too; remove one", source->string()));
        source = &file;
        copy_elements(read_as(stored, wanted.tensor.dtype, wanted.tensor.shape), wanted.tensor);
      }
    } catch (const std::exception& error) {
      throw trouble(file, error.what());
    }
  }
  if (source != nullptr) return;
  throw trouble(files[0], others.empty() ? "it is missing; the file holds no tensor"
                                         : fmt::format("it is missing; the file holds {}",
                                                       fmt::join(others, ", ")));
}

/// The kernel that answers from the files.
Outcome play(const ExportedCase& exported, const Layout& layout, const std::vector<fs::path>& files,
             const Tensors& inputs, const Tensors& outputs) {
  if (files.empty()) return Unsupported{"no output came back"};
  if (files.size() == 1 && fs::is_regular_file(files[0]) &&
      lower_case(files[0].extension()) == ".unsupported") {
    std::string reason(200, '\0');
    std::ifstream(files[0]).read(reason.data(), std::ssize(reason));
    reason.resize(std::min(reason.size(), reason.find_first_of(std::string_view("\r\n\0", 3))));
    return Unsupported{reason.empty() ? "the kernel declined" : reason};
  }
  const Case& c = exported.c;
  if (hash_tensors(inputs) != exported.input_hash) {
    throw UsageError(fmt::format("{} was exported with other inputs than opdiff makes for '{}'",
                                 exported.name, to_text(c)));
  }
  for (const TensorSpec& spec : find_operator(c.op).definition.signature(c).outputs)
    read_output(files, c, {spec.name, outputs[spec.name].permute(order_in_file(layout, spec))},
                outputs.size() == 1);
  return Computed{{{"file", files[0]}}};
}

SectionPlan plan_section(const ExportedSection& section, const Files& files) {
  const Case& first = section.cases[0].c;
  SectionPlan plan{"files", &find_operator(first.op), {},          first.path, {},
                   1,       section.whole_suite,      section.gaps};
  std::map<std::string, std::pair<ExportedCase, std::vector<fs::path>>> by_text;
  std::vector<std::string> missing;
  for (const ExportedCase& each : section.cases) {
    const auto found = files.find(each.name);
    if (found == files.end()) missing.push_back(each.name);
    by_text[to_text(each.c)] = {each,
                                found == files.end() ? std::vector<fs::path>() : found->second};
    plan.cases.push_back(each.c);
  }
  plan.complete = missing.empty();
  if (!plan.complete)
    plan.gaps.push_back(fmt::format("the first case with no file in outputs/ is {}", missing[0]));
  plan.kernel =
      stand_in(*plan.op, [by_text, layout = section.layout](const Case& c, const Tensors& inputs,
                                                            const Tensors& outputs) {
        const auto& [exported, own] = by_text.at(to_text(c));
        try {
          return play(exported, layout, own, inputs, outputs);
        } catch (const UsageError& error) {
          throw RunStopped(error);
        }
      });
  plan.kernel.not_covered = {"files show no stray write, changed input, stride or repeat"};
  return plan;
}

Tensors read_inputs(const fs::path& file, const GivenCase& given, const Signature& signature) try {
  const StoredFile stored = tensor_files().open(file);
  Tensors inputs;
  for (const TensorSpec& spec : signature.inputs) {
    const StoredTensor& tensor = choose_named("input", spec.name, stored.tensors);
    inputs.assign(spec.name, read_as(tensor, tensor.dtype.value_or(spec.dtype), spec.shape));
  }
  if (hash_tensors(inputs) != given.input_hash)
    throw UsageError("these are not the inputs that were exported");
  return inputs;
} catch (const UsageError& error) {
  throw UsageError(fmt::format("'{}': {}", file.string(), error.what()));
}

Plan check_given(const fs::path& folder, GivenCase given, const std::vector<fs::path>& files) {
  if (files.empty())
    throw UsageError(fmt::format("'{}' has no outputs/{}.*", folder.string(), given.name()));
  const Operator& op = find_operator(given.c.op);
  given.c.settings = op.definition.validate(given.c.settings, given.c.path);
  const Signature signature = op.definition.signature(given.c);
  signature.require_memory();
  const Tensors inputs = read_inputs(folder / given.input_file(), given, signature);
  const TensorSpec& spec = signature.outputs[0];
  const Tensor result = Tensor::empty(spec.dtype, spec.shape);
  read_output(files, given.c, {spec.name, result}, true);
  Statement statement{given.c.op, {std::string(given.c.path.name)}};
  for (const auto& [name, value] : given.c.settings) statement.set({name, {value}});
  Plan plan = empty_plan();
  plan.report.sections = verify(op, statement, {.by_name = inputs}, {{result}}).sections;
  plan.report.sections[0].target = given.origin;
  return plan;
}

}  // namespace

Plan plan_check(const fs::path& folder, const std::vector<std::string>& cases) {
  Manifest manifest = read_manifest(folder);
  Files files = list_outputs(folder);
  if (const std::optional<GivenCase>& given = manifest.given) {
    for (const std::string& text : cases) choose("case", text, {to_text(given->c)});
    return check_given(folder, *given, files[given->name()]);
  }
  std::vector<std::string> chosen;
  chosen.reserve(cases.size());
  for (const std::string& text : cases) chosen.push_back(to_text(read_case(text)));
  std::vector<std::string> unknown = chosen;

  Plan plan = empty_plan();
  if (cases.empty()) plan.report.tier = manifest.tier;
  for (ExportedSection& section : manifest.sections) {
    if (!cases.empty()) {
      std::erase_if(section.cases,
                    [&](const ExportedCase& each) { return !contains(chosen, to_text(each.c)); });
      section.whole_suite = false;
    }
    if (!section.cases.empty()) plan.sections.push_back(plan_section(section, files));
    for (const ExportedCase& each : section.cases) {
      files.erase(each.name);
      std::erase(unknown, to_text(each.c));
    }
  }
  if (!unknown.empty())
    throw UsageError(fmt::format("'{}' has no case '{}'", folder.string(), unknown[0]));
  if (cases.empty() && !files.empty()) {
    plan.report.not_covered.push_back(fmt::format(
        "{} in outputs/ with no case's name, such as '{}'", counted(std::ssize(files), "file"),
        files.begin()->second[0].filename().string()));
  }
  return plan;
}

}  // namespace opdiff
