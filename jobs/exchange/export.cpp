#include <opdiff/core/hash.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/exchange/manifest.h>
#include <opdiff/targets/module.h>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>

namespace opdiff {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

Json json_of(const Value& value) {
  return std::visit(
      [&]<class Type>(const Type& held) -> Json {
        if constexpr (std::is_same_v<Type, std::monostate>) {
          return nullptr;
        } else if constexpr (std::is_same_v<Type, DType>) {
          return name_of(held);
        } else {
          return held;
        }
      },
      value);
}

Json json_of(const Layout& layout, const std::vector<TensorSpec>& specs) {
  Json all;
  for (const TensorSpec& spec : specs) {
    Json& entry = all[spec.name] = {{"dtype", name_of(spec.dtype)}};
    for (const std::size_t axis : order_in_file(layout, spec)) {
      entry["shape"].push_back(spec.shape[axis]);
      entry["axes"].push_back((spec.sizes.empty() ? spec.axes : spec.sizes)[axis]);
    }
  }
  return all;
}

/// The hash of its inputs.
std::string write_case(const fs::path& file, const Operator& op, const Layout& layout,
                       const Case& c, const Tensors& made) {
  const Signature signature = op.definition.signature(c);
  Tensors inputs;
  Tensors stored;
  for (const TensorSpec& spec : signature.inputs) {
    inputs.assign(spec.name, made[spec.name]);
    stored.assign(spec.name, made[spec.name].permute(order_in_file(layout, spec)));
  }
  Json arguments;
  for (const Argument& argument : op.definition.arguments(c.settings).all)
    arguments[argument.name] = json_of(argument.value);
  tensor_files().write(file, stored,
                       {{"format", std::string(Manifest::format)},
                        {"version", fmt::to_string(Manifest::version)},
                        {"case", to_text(c)},
                        {"op", c.op},
                        {"path", std::string(c.path.name)},
                        {"arguments", arguments.dump()},
                        {"inputs", json_of(layout, signature.inputs).dump()},
                        {"outputs", json_of(layout, signature.outputs).dump()}});
  return hash_tensors(inputs);
}

void make_folders(const fs::path& folder) {
  tensor_files();
  require_unused(folder);
  for (const char* inner : {"inputs", "outputs"}) {
    if (std::error_code error; !fs::create_directories(folder / inner, error))
      throw UsageError(fmt::format("cannot write '{}': {}", folder.string(), error.message()));
  }
}

}  // namespace

void require_unused(const fs::path& folder) {
  // Outputs from hardware that is hard to come by may lie there.
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder)))
    throw UsageError(
        fmt::format("'{}' exists and is not an empty folder; choose a new one", folder.string()));
}

const TensorFiles& tensor_files() {
  constexpr auto remedy =
      "this opdiff has no tensor files; install HDF5, libarchive and liblzf, and build again";
  static const auto* const files = static_cast<const TensorFiles*>(
      module_symbol(find_module("files", remedy), "opdiff_tensor_files"));
  return *files;
}

Plan plan_export(const Request& request) {
  std::vector<OwnKernel> kernels;
  for (const Operator& op : all_operators()) {
    OwnKernel& kernel = kernels.emplace_back(
        OwnKernel{.statement = {op.definition.name}, .defaults = {{"path", {"bf16"}}}});
    for (const FieldDescription& field : op.definition.fields) {
      if (field.role == Field::Role::required_option)
        kernel.defaults.push_back(
            {std::string(field.name), {field.choices.begin(), field.choices.end()}});
    }
  }
  return make_plan(request, "files", kernels);
}

void export_cases(const Plan& plan, const fs::path& folder, std::string_view format) {
  constexpr std::array extensions = {".h5", ".safetensors", ".npz"};
  const char* extension = extensions.at(choose("format", format, {"hdf5", "safetensors", "npz"}));
  make_folders(folder);

  Manifest manifest{plan.report.tier};
  Index number = 0;
  for (const SectionPlan& section : plan.sections) {
    ExportedSection& exported = manifest.sections.emplace_back(
        ExportedSection{{section.kernel.statement.layout.axes}, section.whole_suite, section.gaps});
    for (const Case& c : section.cases) {
      const std::string name = fmt::format("{}-{}-{:04}", c.op, c.path.name, ++number);
      const fs::path file = folder / "inputs" / (name + extension);
      const Tensors inputs = section.op->fixtures.inputs_of(c);
      exported.cases.push_back(
          {name, c, write_case(file, *section.op, exported.layout, c, inputs)});
    }
  }
  write_manifest(folder, manifest);  // last, so that a folder which has one is whole
}

void export_given(const Case& c, const Tensors& inputs, const Tensor& result,
                  const std::string& origin, const fs::path& folder) {
  make_folders(folder);
  const Operator& op = find_operator(c.op);
  GivenCase given{origin, c};
  given.input_hash = write_case(folder / given.input_file(), op, {}, c, inputs);
  Tensors outputs;
  outputs.assign(op.definition.signature(c).outputs[0].name, result);
  tensor_files().write(folder / "outputs" / (given.name() + ".safetensors"), outputs,
                       {{"case", to_text(c)}});
  write_manifest(folder, {.given = given});
}

}  // namespace opdiff
