#include <opdiff/jobs/identity/describe.h>

#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

constexpr FileFormat diff_format{"opdiff-identity-diff", 1};

/// The host, or a section.
struct Subject {
  std::string target;
  std::string name;
  Settings facts;

  [[nodiscard]] std::string title() const { return target.empty() ? name : target + ' ' + name; }
};

Settings facts_in(const Json& json) {
  if (!json.contains("identity") || !json["identity"].is_object())
    throw UsageError("it holds no identity; --json writes one for identity, run and signoff");
  Settings facts;
  for (const auto& [name, value] : json["identity"].items())
    facts.push_back({name, value.is_string() ? value.get<std::string>() : value.dump()});
  return facts;
}

std::vector<Subject> read_subjects(const fs::path& file) {
  std::vector<Subject> subjects;
  read_json(file, [&](const Json& json) {
    subjects = {{"", "host", facts_in(json)}};
    for (const Json& section : json.value("sections", Json::array())) {
      subjects.push_back({section.value("target", ""),
                          section.value("op", "") + ' ' + section.value("path", ""),
                          facts_in(section)});
    }
  });
  return subjects;
}

struct Difference {
  std::vector<std::string> subjects;
  Change change;
  bool is_unknown = false;  ///< the same on both sides, but only in that neither says
};

void note(std::vector<Difference>& all, const std::string& subject, const Change& change) {
  const auto same = std::ranges::find_if(all, [&](const Difference& other) {
    return other.change.name == change.name && other.change.before == change.before &&
           other.change.after == change.after;
  });
  Difference& difference =
      same != all.end() ? *same
                        : all.emplace_back(Difference{{}, change, change.before == change.after});
  difference.subjects.push_back(subject);
}

/// Sections pair up by target where they can, and then without it: old.so may have become new.so.
std::vector<Difference> differences_between(std::vector<Subject> before,
                                            std::vector<Subject> after) {
  std::vector<Difference> all;
  for (const bool needs_target : {true, false}) {
    std::erase_if(before, [&](const Subject& old) {
      const auto now = std::ranges::find_if(after, [&](const Subject& other) {
        return other.name == old.name && (!needs_target || other.target == old.target);
      });
      if (now == after.end()) return false;
      // A file is known by its hash. Built-in targets share theirs.
      if (old.target != now->target && (!contains(old.target, '.') || !contains(now->target, '.')))
        note(all, now->title(), {"target", old.target, now->target});
      for (const Change& change : changes_between(old.facts, now->facts))
        note(all, now->title(), change);
      for (const auto& [name, value] : now->facts) {
        const Setting* was = find_named(old.facts, name);
        if (name.ends_with("sha256") && value.starts_with("unknown") && was != nullptr &&
            was->value == value)
          note(all, now->title(), {name, value, value});
      }
      after.erase(now);
      return true;
    });
  }
  for (const Subject& old : before) note(all, old.title(), {"section", "present", {}});
  for (const Subject& now : after) note(all, now.title(), {"section", {}, "present"});
  return all;
}

}  // namespace

Document diff_identities(const fs::path& before, const fs::path& after) {
  const std::vector<Subject> old = read_subjects(before);
  std::vector<Difference> all = differences_between(old, read_subjects(after));
  Part part{fmt::format("From {} to {}", before.string(), after.string())};
  for (const auto& [subjects, change, is_unknown] : all) {
    part.checks.push_back({subjects.size() > 2
                               ? fmt::format("{} and {} more", subjects[0], subjects.size() - 1)
                               : fmt::to_string(fmt::join(subjects, ", ")),
                           is_unknown ? Verdict::unjudged : Verdict::failed,
                           is_unknown ? change.name + " is unknown in both" : change.text()});
  }
  const std::string scope =
      old.size() == 1 ? "the host" : "the host and " + counted(std::ssize(old) - 1, "section");
  if (all.empty()) part.checks = {{scope, Verdict::passed, "the same"}};
  std::erase_if(all, std::mem_fn(&Difference::is_unknown));
  Document document{
      "opdiff identity --diff",
      verdict_of({part}),
      all.empty() ? "no change is known in " + scope : counted(std::ssize(all), "change"),
      {part}};
  if (document.verdict == Verdict::passed) document.summary = "nothing changed in " + scope;
  const Json changes = array_of(all, [](const Difference& difference) {
    const auto side = [](const std::optional<std::string>& text) {
      return text ? Json(*text) : Json();
    };
    return Json{{"in", difference.subjects},
                {"name", difference.change.name},
                {"before", side(difference.change.before)},
                {"after", side(difference.change.after)}};
  });
  document.json =
      json_text(diff_format.with({{"verdict", name_of(document.verdict)}, {"changes", changes}}));
  return document;
}

}  // namespace opdiff
