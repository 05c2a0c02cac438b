#include <opdiff/jobs/signoff/signoff.h>

#include <opdiff/core/hash.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/signoff/checks_json.h>
#include <opdiff/jobs/signoff/subject.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <mutex>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

constexpr FileFormat outcome_format{"opdiff-signoff-check", 1};

Check check_same(const std::string& name, const std::vector<Change>& changes, Json& all) {
  if (changes.empty()) return {name, Verdict::passed, "as recorded"};
  std::vector<std::string> names;
  std::string lines;
  for (const Change& change : changes) {
    if (names.size() < 6) names.push_back(names.size() < 5 ? change.name : "more");
    lines += change.text() + '\n';
    all.push_back({{"name", change.name},
                   {"before", change.before ? Json(*change.before) : Json()},
                   {"after", change.after ? Json(*change.after) : Json()}});
  }
  return {name, Verdict::failed, fmt::format("changed in {}", fmt::join(names, ", ")), lines};
}

/// A few cases need not load every library that the full tier did. One that they did not load is
/// looked for at its old place beside the target, and failing that where it was.
Settings with_unloaded(Settings now, const Settings& recorded) {
  const auto folder_in = [](const Settings& facts) {
    const Setting* target = find_named(facts, "target.path");
    return fs::path(target != nullptr ? target->value : "/").parent_path();
  };
  for (const auto& [name, old_path] : recorded) {
    if (!name.ends_with(".path") || name == "target.path" || find_named(now, name) != nullptr)
      continue;
    const fs::path beside =
        (folder_in(now) / fs::path(old_path).lexically_relative(folder_in(recorded)))
            .lexically_normal();
    const fs::path path = fs::exists(beside) ? beside : fs::path(old_path);
    const std::string prefix = name.substr(0, name.rfind('.') + 1);
    const auto role =
        name.starts_with("source.") ? LoadedFile::Role::source : LoadedFile::Role::library;
    const auto files = std::make_shared<std::vector<LoadedFile>>(1, loaded_file(role, path));
    for (const auto& [own, value] : fs::exists(path) ? facts_of(Snapshot{{}, files}) : Settings())
      now.push_back({prefix + own.substr(own.rfind('.') + 1), value});
  }
  return now;
}

Part verify_section(const SignedSection& recorded, SectionPlan plan, const Request& request,
                    Json& changes) {
  Part part{title_of(plan)};
  if (find_named(recorded.identity, "target.sha256") == nullptr) {
    part.checks = {{"binary", Verdict::unjudged, "the record does not say which binary ran"}};
    return part;
  }
  plan.cases.clear();
  for (const Witness& witness : recorded.witnesses)
    plan.cases.push_back(read_case(witness.case_text));
  plan.whole_suite = plan.may_explore = plan.shrinks = false;
  std::mutex mutex;
  std::map<std::string, std::string> hashes;
  plan.on_judged = [&](const JudgedCall& call) {
    const std::scoped_lock lock(mutex);
    hashes[call.result.text] = hash_tensors(call.outputs);
  };
  const Section section = run_section(plan);
  const Settings now = with_unloaded(signed_identity(section, request), recorded.identity);
  std::vector<Change> found = changes_between(recorded.identity, now);
  // A worker tells only where it differs from opdiff's own process.
  for (const Setting& usual : process_facts()) {
    if (Change* change = find_named(found, usual.name))
      *change = {usual.name, change->before.value_or(usual.value),
                 change->after.value_or(usual.value)};
  }
  part.checks.push_back(check_same("binary and libraries", found, changes));

  std::vector<std::string> changed;
  for (std::size_t i = 0; i < recorded.witnesses.size(); ++i) {
    const auto& [text, hash] = recorded.witnesses[i];
    if (section.results[i].status != Status::passed) {
      changed.push_back(fmt::format("{} is now {}", text, name_of(section.results[i].status)));
    } else if (!hash.empty() && hash != hashes[text]) {
      changed.push_back(text + " gives other bits");
    }
  }
  const std::string all = counted(std::ssize(recorded.witnesses), "recorded case");
  part.checks.push_back(
      changed.empty() ? Check{"results", Verdict::passed, "as recorded, in " + all}
                      : Check{"results", Verdict::failed,
                              fmt::format("changed in {} of {}", changed.size(), all), changed[0]});
  return part;
}

Check check_record(const SignoffRecord& record) {
  if (!record.is_intact) return {"record", Verdict::failed, "it was edited after it was written"};
  if (record.verdict == Verdict::passed)
    return {"record", Verdict::passed, "a pass of " + record.date};
  return {"record", record.verdict, fmt::format("its own verdict is {}", name_of(record.verdict))};
}

}  // namespace

Document verify_signoff(const fs::path& file, const std::vector<std::string>& targets) {
  const SignoffRecord record = read_signoff(file);
  Document document{"opdiff signoff --verify"};
  document.parts.push_back({.checks = {check_record(record)}});
  Json changes = Json::array();
  // An edited record could name any program.
  if (record.is_intact) {
    const fs::path folder = fs::canonical(file).parent_path();
    Request request = with_files(record.request, [&](const fs::path& name) {
      return (folder / name).lexically_normal().string();
    });
    if (!targets.empty() && targets.size() != request.targets.size())
      throw UsageError(fmt::format("the record has {}: {}",
                                   counted(std::ssize(request.targets), "target"),
                                   fmt::join(request.targets, ", ")));
    if (!targets.empty()) request.targets = targets;
    const Plan plan = plan_subjects(request);
    document.parts[0].checks.push_back(check_same(
        "host", changes_between(record.identity, facts_of(plan.report.identity)), changes));
    const auto is_same_kernel = [](const SignedSection& recorded, const SectionPlan& now) {
      return recorded.op == now.kernel.op && recorded.path == now.path.name;
    };
    const bool lines_up = std::ranges::equal(record.sections, plan.sections, is_same_kernel);
    if (!lines_up)
      document.parts[0].checks.push_back(
          {"kernels", Verdict::failed, "the targets now have other operators or paths"});
    for (std::size_t i = 0; lines_up && i < plan.sections.size(); ++i)
      document.parts.push_back(
          verify_section(record.sections[i], plan.sections[i], request, changes));
  }
  document.verdict = verdict_of(document.parts);
  document.summary = fmt::format(
      "'{}' {}", file.string(),
      document.verdict == Verdict::passed ? "still holds" : "does not vouch for what is here now");
  document.json = json_text(outcome_format.with({{"verdict", name_of(document.verdict)},
                                                 {"passed", document.verdict == Verdict::passed},
                                                 {"record", record.digest},
                                                 {"checks", checks_json(document.parts)},
                                                 {"changes", changes}}));
  return document;
}

}  // namespace opdiff
