// libFuzzer's entry to the parsers; OPDIFF_FUZZ_TARGET chooses one. Input may be refused with a
// `UsageError`. Any other exception is a finding, as a crash is. Files go into the current folder.
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/core/shard.h>
#include <opdiff/fixtures/suite_file.h>
#include <opdiff/identity/elf.h>
#include <opdiff/identity/jit/entry.h>
#include <opdiff/identity/jit/flags.h>
#include <opdiff/identity/jit/kept.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/gate/facts.h>
#include <opdiff/jobs/quality/scores.h>
#include <opdiff/jobs/regression/results.h>
#include <opdiff/jobs/trace/elements.h>
#include <opdiff/jobs/trace/source.h>
#include <opdiff/ops/attention.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/ops/moe.h>
#include <opdiff/ops/quantize.h>
#include <opdiff/ops/rope.h>
#include <opdiff/ops/rowwise.h>
#include <opdiff/ops/scale_layout.h>

#include <array>
#include <cmath>

namespace opdiff {

// The module is linked in.
const TensorFiles& tensor_files() { return opdiff_tensor_files; }

namespace {

namespace fs = std::filesystem;

void expect(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(claim);
}

void may_refuse(const std::function<void()>& read) {
  try {
    read();
  } catch (const UsageError& error) {
    expect(*error.what() != '\0', "a refusal names its cause");
  }
}

fs::path put(const fs::path& file, std::string_view bytes) {
  fs::create_directories(fs::absolute(file).parent_path());
  write_bytes(file, {bytes});
  return file;
}

/// Takes the next of the files that one input stands for. seeds.py joins them so.
std::string_view next_part(std::string_view& input) {
  constexpr std::string_view joint = "\n<part>\n";
  const std::string_view part = input.substr(0, input.find(joint));
  input.remove_prefix(std::min(part.size() + joint.size(), input.size()));
  return part;
}

const Definition& definition_of(std::string_view op) {
  static const std::array all = {define<Rope>(),     define<Gemm>(),        define<Attention>(),
                                 define<Softmax>(),  define<RmsNorm>(),     define<LayerNorm>(),
                                 define<Glu>(),      define<Quantize>(),    define<ScaleLayout>(),
                                 define<MoeRoute>(), define<MoeDispatch>(), define<MoeCombine>()};
  return choose_named("operator", op, all);
}

/// A case, and a statement or a suite file to hold it against.
void fuzz_text(std::string_view input) {
  const std::string_view text = next_part(input);
  std::vector<Statement> statements(1);
  may_refuse([&] { statements[0] = parse_statement(input); });
  if (contains(input, '['))
    may_refuse([&] { statements = read_suite_file(put("suite.toml", input)); });
  may_refuse([&] { parse_shard(std::string(text)); });
  Case c = parse_case(text);
  const Definition& definition = definition_of(c.op);
  c.settings = definition.validate(c.settings, c.path);
  Case again = parse_case(to_text(c));
  again.settings = definition.validate(again.settings, again.path);
  expect(to_text(again) == to_text(c), "a case has one spelling");
  definition.arguments(c.settings);
  const Statement& statement = statements[0];
  statement.validate(definition);
  statement.layout.require_known({definition.signature(c)});
  if (!statement.objection(definition, c).empty()) return;
  const Signature signature = statement.layout.arrange(definition.signature(c), c);
  for (const TensorSpec& spec : signature.inputs)
    expect(spec.strides().size() == spec.shape.size(), "each axis has a stride");
}

/// As `check` reads it, and as `trace` does.
void read_tensors(const fs::path& file) {
  constexpr Index small = 1 << 16;
  for (const StoredTensor& stored : tensor_files().open(file).tensors) {
    if (element_count(stored.shape) > small) continue;
    for (const DType dtype : {stored.dtype.value_or(DType::e4m3fn), DType::bf16, DType::int32})
      may_refuse([&] { contiguous(read_as(stored, dtype, stored.shape)); });
  }
  const trace::Trace opened = trace::open_trace(file);
  for (const trace::Entry& entry : opened.steps[0].entries) {
    if (element_count(entry.shape) > small) continue;
    expect(trace::Elements({entry.stored, entry.shape}).whole().shape == entry.shape,
           "a tensor is read in its shape");
  }
}

/// The header's length is worked out, unless the input is a whole file.
void fuzz_safetensors(std::string_view input) {
  std::string bytes;
  if (input.starts_with('{')) {
    const std::string_view header = next_part(input);
    const std::uint64_t length = header.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(header);
  }
  read_tensors(put("tensors.safetensors", bytes.append(input)));
}

void fuzz_numpy(std::string_view input) {
  read_tensors(put(input.starts_with("PK") ? "tensors.npz" : "tensors.npy", input));
}

/// A layout's name, its metadata, its source or IR, a file that this names, and its binary.
void fuzz_caches(std::string_view input) {
  const std::string key(32, 'a');
  const std::string_view layout = next_part(input);
  const std::string_view metadata = next_part(input);
  const std::string_view source = next_part(input);
  const std::string_view named = next_part(input);
  if (layout == "kept") {
    put("kept/kernels/entry.json", metadata);
    put("kept/files/list.json", source);
    if (const auto found = jit::Kept("kept").find("entry"))
      jit::changes_between(found->inputs.files, {});
    return;
  }
  fs::path binary;
  jit::Process user;
  if (layout == "triton") {
    binary = key + "/scale.cubin";
    put(key + "/__grp__scale.json", "");
    put(key + "/scale.json", metadata);
    put(key + "/scale.ttir", source);
    user.sources = {put("./kernels.py", named)};
  } else {
    const fs::path folder = (layout == "deepjit" ? "cache/scale." : "cache/kernel.scale.") + key;
    binary = folder / "kernel.cubin";
    if (layout == "deepjit") put(folder / ".committed", "");
    if (layout == "deepjit") put(folder / "meta.json", metadata);
    put(folder / "kernel.cu", source);
    user.sources = {put("include/deep_gemm/scale.cuh", named)};
  }
  read_elf_notes(put(binary, input));
  needed_libraries(binary);
  const std::optional<jit::Entry> entry = jit::read_entry(binary, user);
  if (!entry) throw std::logic_error("a complete entry is read or refused");
  jit::sort_flags(entry->flags);
  jit::tracked_headers(*entry);
}

/// Google Benchmark's JSON, or a gate's baseline. Its hashes are put right, or none would be read.
void fuzz_baselines(std::string_view input) {
  std::string manifest(next_part(input));
  if (input.empty()) {
    for (const auto& series : regression::read_results(put("times.json", manifest)).series) {
      if (series.state == regression::Series::State::timed)
        expect(series.summary().freedom >= 0, "a timed series has a time");
    }
    return;
  }
  for (const std::string name :
       {".gitattributes", ".gitignore", "log.jsonl", "suites/chat/metadata.json",
        "suites/chat/cases.jsonl", "suites/chat/cases/a.prompt/input"}) {
    const std::string_view bytes = next_part(input);
    put("baseline/" + name, bytes);
    if (const std::size_t at = manifest.find("<hash>"); at != std::string::npos)
      manifest.replace(at, 6, sha256(bytes));
  }
  put("baseline/manifest.json", manifest);
  gate::require_replaceable(fs::absolute("baseline"));
  const gate::Baseline baseline = gate::read_baseline(fs::absolute("baseline"));
  expect(baseline.state_of("chat/cases/a.prompt").size() % 64 == 0, "a state is a hash, or empty");
}

/// Score files, and the head of a GGUF model.
void fuzz_others(std::string_view input) {
  if (input.starts_with("GGUF")) {
    gate::facts_of_model("model", put("model.gguf", input));
    return;
  }
  for (const quality::Score& score : quality::parse_scores(std::string(input), "scores"))
    expect(std::isfinite(score.value) || !score.problem.empty(), "a score is finite");
}

struct FuzzTarget {
  std::string_view name;
  void (*run)(std::string_view);
};

const FuzzTarget& chosen_target() {
  static constexpr std::array<FuzzTarget, 6> targets = {{{"text", fuzz_text},
                                                         {"safetensors", fuzz_safetensors},
                                                         {"numpy", fuzz_numpy},
                                                         {"caches", fuzz_caches},
                                                         {"baselines", fuzz_baselines},
                                                         {"others", fuzz_others}}};
  const char* name = std::getenv("OPDIFF_FUZZ_TARGET");
  return choose_named("OPDIFF_FUZZ_TARGET", name != nullptr ? name : "", targets);
}

}  // namespace
}  // namespace opdiff

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const opdiff::FuzzTarget& target = opdiff::chosen_target();
  opdiff::may_refuse([&] { target.run({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
