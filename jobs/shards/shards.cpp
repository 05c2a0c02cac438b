#include <opdiff/jobs/shards/shards.h>

#include <opdiff/check/history.h>
#include <opdiff/core/disk.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/identity.h>
#include <opdiff/report/json.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace opdiff {
namespace {

/// In a shard's identity of a section: its place in the whole plan.
constexpr std::string_view place_key = "shard.section";

struct Piece {
  const std::string* file;
  const Section* section;
};

std::map<Index, std::pair<std::string, Report>> read_shards(const std::vector<std::string>& files) {
  std::map<Index, std::pair<std::string, Report>> shards;
  Shard missing;
  for (const std::string& file : files) {
    Report report = read_report(file);
    if (!report.shard) throw UsageError(fmt::format("'{}' is not the report of a shard", file));
    const Shard shard = *report.shard;
    if (const auto first = shards.begin();
        first != shards.end() &&
        (first->second.second.plan_hash != report.plan_hash || missing.count != shard.count)) {
      throw UsageError(fmt::format(
          "'{}' and '{}' are of different runs: their targets, cases or numbers of shards differ",
          first->second.first, file));
    }
    missing.count = shard.count;
    if (shards.contains(shard.index)) {
      throw UsageError(fmt::format("shard {} is repeated, in '{}' and '{}'", shard.text(),
                                   shards[shard.index].first, file));
    }
    shards[shard.index] = {file, std::move(report)};
  }
  while (shards.contains(missing.index)) ++missing.index;
  if (missing.index == missing.count) return shards;
  throw UsageError(
      fmt::format("shard {} is missing; {} of them were given", missing.text(), shards.size()));
}

void require_same_build(const Piece& one, const Piece& another, std::vector<std::string>& gaps) {
  for (const Change& change : changes_between(one.section->identity, another.section->identity)) {
    if (!change.name.ends_with(".sha256") || !change.before || !change.after) continue;
    // Hosts may differ in what their system provides.
    const Setting* path =
        find_named(one.section->identity, change.name.substr(0, change.name.rfind('.')) + ".path");
    if (change.name.starts_with("library.") && path != nullptr &&
        (path->value.starts_with("/usr/lib") || path->value.starts_with("/lib"))) {
      const std::string gap = "the shards ran on hosts that differ in " + change.name;
      if (!contains(gaps, gap)) gaps.push_back(gap);
      continue;
    }
    throw UsageError(fmt::format("'{}' and '{}' judged different builds of {}: {}", *one.file,
                                 *another.file, one.section->target, change.text()));
  }
}

/// Each kind as the shard that saw the most of it tells it. What triggers it stays only if all
/// agree.
std::vector<Cause> merged_causes(std::vector<Piece> pieces) {
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::pair(-piece.section->count(Status::failed), *piece.file);
  });
  std::vector<Cause> causes;
  for (const Piece& piece : pieces) {
    for (const Cause& cause : piece.section->causes) {
      const auto known = std::ranges::find(causes, cause.finding.kind,
                                           [](const Cause& other) { return other.finding.kind; });
      if (known == causes.end()) {
        causes.push_back(cause);
        continue;
      }
      known->cases += cause.cases;
      if (known->trigger != cause.trigger) known->trigger.clear();
    }
  }
  // A shard with few failures may not have been able to name them.
  if (causes.size() > 1 && causes[0].finding.kind == Kind::unexplained)
    std::swap(causes[0], causes[1]);
  return causes;
}

Section merged_section(const std::vector<Piece>& pieces, bool whole_suite) {
  const Section& first = *pieces[0].section;
  SectionPlan plan{.target = first.target,
                   .op = &find_operator(first.op),
                   .path = find_path(first.path),
                   .whole_suite = whole_suite,
                   .gaps = first.not_covered,
                   .options = first.options};
  plan.kernel.identity = first.identity;
  std::erase_if(plan.kernel.identity, [](const Setting& fact) { return fact.name == place_key; });
  plan.kernel.inspect = [] { return Snapshot(); };
  std::vector<CaseResult> results;
  std::map<std::string, std::size_t> places;
  std::optional<Invariance> invariance;
  double seconds = 0;
  for (const Piece& piece : pieces) {
    const Section& section = *piece.section;
    require_same_build(pieces[0], piece, plan.gaps);
    plan.complete &= section.verdict != Verdict::unjudged;
    seconds += section.seconds;
    for (CaseResult result : section.results) {
      result.inputs = parse_case(result.text).inputs;
      // Every shard runs the same canaries, and reports those that fail.
      const auto [known, is_new] = places.try_emplace(result.text, results.size());
      if (is_new) results.push_back(result);
      if (results[known->second].status != Status::failed) results[known->second] = result;
    }
    if (!section.invariance) continue;
    Invariance sum = invariance.value_or(Invariance());
    if (sum.differences == 0) sum.example = section.invariance->example;
    invariance = {sum.comparisons + section.invariance->comparisons,
                  sum.differences + section.invariance->differences, sum.example};
  }
  Section section = conclude(plan, std::move(results));
  if (std::vector<Cause> causes = merged_causes(pieces); !causes.empty())
    section.causes = std::move(causes);
  section.invariance = invariance;
  section.seconds = seconds;
  return section;
}

}  // namespace

void keep_shard(const Shard& shard, Plan& plan) {
  std::string listing;
  Index place = 0;
  for (std::size_t i = 0; i < plan.sections.size(); ++i) {
    SectionPlan& section = plan.sections[i];
    listing += fmt::format("{} {}\n", section.target,
                           fmt::join(words_of(section.kernel.statement.entries), " "));
    section.canaries = canary_cases(section);
    // One shape's cases stay together: they share a warm-up, and whatever is compiled for it.
    std::map<std::string, Index> shapes;
    std::vector<Case> own;
    for (const Case& c : section.cases) {
      listing += to_text(c) + '\n';
      const auto [shape, is_new] = shapes.try_emplace(to_text({c.op, c.path, c.settings}), place);
      place += static_cast<Index>(is_new);
      if (shard.owns(shape->second)) own.push_back(c);
    }
    section.cases = std::move(own);
    section.is_shard = true;
    section.kernel.identity.push_back({std::string(place_key), fmt::to_string(i)});
  }
  std::erase_if(plan.sections, [](const SectionPlan& section) { return section.cases.empty(); });
  plan.report.shard = shard;
  plan.report.plan_hash = sha256(listing);
}

Report merge_reports(const std::vector<std::string>& files) {
  const auto shards = read_shards(files);
  Report merged = shards.begin()->second.second;
  merged.sections.clear();
  merged.shard.reset();
  const auto note = [&](const std::string& gap) {
    if (!contains(merged.not_covered, gap)) merged.not_covered.push_back(gap);
  };
  std::map<Index, std::vector<Piece>> pieces;
  for (const auto& [index, entry] : shards) {
    const auto& [file, report] = entry;
    std::ranges::for_each(report.not_covered, note);
    for (const Change& change : changes_between(merged.identity.host, report.identity.host))
      note("the shards ran on hosts that differ in " + change.text());
    for (const Section& section : report.sections) {
      const std::string& place = choose_named("fact", place_key, section.identity).value;
      pieces[parse_integer(place_key, place, 0, largest_size)].push_back({&file, &section});
    }
  }
  for (const auto& [place, parts] : pieces)
    merged.sections.push_back(merged_section(parts, !merged.tier.empty()));
  return merged;
}

std::string format_of_file(const std::string& file) {
  std::string format;
  read_json(file,
            [&](const Json& json) { format = json.is_object() ? json.value("format", "") : ""; });
  return format;
}

}  // namespace opdiff
