#include <opdiff/identity/jit/findings.h>

#include <opdiff/core/json.h>
#include <opdiff/identity/identity.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace opdiff::jit {
namespace {

constexpr FileFormat audit_format{"opdiff-jit-audit", 1};

std::vector<std::string> all_names(const Dependencies& files) {
  std::vector<std::string> names(files.size());
  std::ranges::transform(files, names.begin(), &Dependency::name);
  return names;
}

std::string detail_of(const Dependencies& files) {
  std::vector<std::string> names = all_names(files);
  names.resize(files.size() > 3 ? std::min<std::size_t>(names.size(), 20) : 0);
  return fmt::to_string(fmt::join(names, "\n"));
}

std::string_view origin_of(const KernelFindings& kernel) {
  if (!kernel.was_compiled) return kernel.was_hit ? "taken from the cache" : "unknown";
  return kernel.was_hit ? "compiled now, then taken from the cache" : "compiled now";
}

Part part_of(const KernelFindings& kernel) {
  Part part{fmt::format("{} ({}): {}", kernel.name, kernel.cache, origin_of(kernel))};
  const Answer& answer = kernel.answer;
  part.checks = {{kernel.name, answer.verdict, answer.message, detail_of(answer.files)}};
  part.facts = {
      {"entry", kernel.folder},
      {"sha256", kernel.sha256},
      {"compiler", kernel.compiler},
      {"flags", kernel.flags ? fmt::to_string(fmt::join(*kernel.flags, " ")) : "unknown"}};
  if (!kernel.implicit) part.facts.push_back({"implicit flags", "unknown"});
  for (const auto& [name, value] : kernel.implicit.value_or(Settings()))
    part.facts.push_back({name, value.empty() ? "not set" : value});
  part.facts.insert(part.facts.end(), kernel.notes.begin(), kernel.notes.end());
  const auto tracked = std::ranges::count(kernel.files, true, &Dependency::is_tracked);
  part.facts.push_back({"dependencies", kernel.files.empty()
                                            ? "unknown"
                                            : fmt::format("{} read, of which the key tracks {}",
                                                          kernel.files.size(), tracked)});
  return part;
}

Json json_of(const KernelFindings& kernel) {
  Dependencies tracked = kernel.files;
  std::erase_if(tracked, std::not_fn(&Dependency::is_tracked));
  const Answer& answer = kernel.answer;
  return {{"name", kernel.name},
          {"cache", kernel.cache},
          {"entry", kernel.folder.string()},
          {"sha256", kernel.sha256},
          {"compiler", kernel.compiler},
          {"flags", kernel.flags ? Json(*kernel.flags) : Json("unknown")},
          {"implicit", kernel.implicit ? object_of(*kernel.implicit) : Json("unknown")},
          {"notes", object_of(kernel.notes)},
          {"origin", origin_of(kernel)},
          {"files_read", kernel.files.empty() ? Json("unknown") : Json(kernel.files.size())},
          {"tracked", all_names(tracked)},
          {"verdict", name_of(answer.verdict)},
          {"message", answer.message},
          {"changed_files", all_names(answer.files)},
          {"changed_settings", answer.settings}};
}

Part command_part(const Findings& findings) {
  const Watched& watched = findings.watched;
  const bool is_whole = watched.ending.succeeded() || watched.was_interrupted;
  Check check{findings.program, Verdict::passed,
              watched.was_interrupted ? "was interrupted" : watched.ending.text()};
  if (!is_whole) check.message += ", so it may not have reached all of its kernels";
  if (findings.kernels.empty())
    check.message += "; it used no cache of DeepJIT, DeepGEMM or Triton";
  if (!is_whole || findings.kernels.empty()) check.verdict = Verdict::unjudged;
  if (watched.left_processes) check.message += "; what it left running was ended";
  check.is_notable = watched.left_processes;
  Part part{"Command", {}, {check}, {{"kept hashes", findings.hashes}}};
  for (const StaleProcess& stale : findings.stale) {
    part.checks.push_back({fmt::format("process {}", stale.id), Verdict::failed, stale.message(),
                           detail_of(stale.files)});
  }
  return part;
}

}  // namespace

std::string names_of(const Dependencies& files) {
  std::vector<std::string> names = all_names(files);
  if (names.size() <= 3) return fmt::to_string(fmt::join(names, ", "));
  return fmt::format("{}, {} and {} more", names[0], names[1], names.size() - 2);
}

std::string StaleProcess::message() const {
  return fmt::format(
      "{} changed after {}{} had loaded {}; a process keeps its kernels even if the cache is "
      "cleared, so it must be restarted",
      names_of(files), program, is_foreign ? ", which still runs under another audit," : "",
      kernels.size() == 1 ? *kernels.begin() : counted(std::ssize(kernels), "kernel"));
}

Document document_of(const Findings& findings) {
  Document document{"opdiff identity"};
  for (const KernelFindings& kernel : findings.kernels) document.parts.push_back(part_of(kernel));
  document.parts.push_back(command_part(findings));
  document.verdict = verdict_of(document.parts);
  const auto compiled = std::ranges::count(findings.kernels, true, &KernelFindings::was_compiled);
  document.summary = fmt::format("{}: {} compiled now, and none is stale",
                                 counted(std::ssize(findings.kernels), "kernel"), compiled);
  std::vector<Check> reasons;
  for (const Part& part : document.parts) {
    std::ranges::copy_if(part.checks, std::back_inserter(reasons), [&](const Check& check) {
      return check.verdict == document.verdict && check.verdict != Verdict::passed;
    });
  }
  if (!reasons.empty()) {
    document.summary =
        fmt::format("{}: {}{}", reasons[0].name, reasons[0].message,
                    reasons.size() > 1 ? fmt::format(" (and {} more)", reasons.size() - 1) : "");
  }
  const Json stale = array_of(findings.stale, [](const StaleProcess& process) {
    return Json{{"id", process.id},
                {"program", process.program},
                {"under_another_audit", process.is_foreign},
                {"kernels", process.kernels},
                {"changed_files", all_names(process.files)}};
  });
  document.json = json_text(audit_format.with(
      {{"verdict", name_of(document.verdict)},
       {"passed", document.verdict == Verdict::passed},
       {"summary", document.summary},
       {"identity", object_of(facts_of(own_identity()))},
       {"command", {{"program", findings.program}, {"ending", findings.watched.ending.text()}}},
       {"kernels", array_of(findings.kernels, json_of)},
       {"stale_processes", stale}}));
  return document;
}

}  // namespace opdiff::jit
