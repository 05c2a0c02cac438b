#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/trace/comparison.h>
#include <opdiff/jobs/trace/margins.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <span>

namespace opdiff::trace {
namespace {

constexpr FileFormat report_format{"opdiff-trace-report", 1};

std::string figure(std::optional<double> value) {
  return value ? fmt::format("{:.2g}", *value) : "";
}
Json number_or_null(std::optional<double> value) { return value ? json_number(*value) : Json(); }

std::string_view own_text(const Observation& at) {
  if (at.own.guilt == Guilt::unknown || at.own.guilt == Guilt::unstable) return "";
  return at.own.guilt == Guilt::cleared ? "passed" : "failed";
}

std::string op_of(const Observation& at) {
  if (at.entry().call) return at.entry().call->op;
  if (at.site.pair->terms.empty()) return "";
  return at.site.pair->terms.size() == 1 ? "copy" : "sum";
}

/// The largest error of the tensors that it was made from, or else the noise so far.
double inherited_by(const Comparison& all, const Observation& at) {
  std::vector<std::string> names = at.site.pair->terms;
  for (const Setting& input : at.entry().call ? at.entry().call->inputs : Settings())
    names.push_back(input.value);
  std::optional<double> most;
  for (const Observation& other : all.observations) {
    if (other.step != at.step || &other >= &at) continue;
    for (const std::string& name : names) {
      const Pair* input = at.site.step->find(name);
      if (input != nullptr && input->reference.stored == other.site.pair->reference.stored)
        most = std::max(most.value_or(0), other.distance.typical);
    }
  }
  return most.value_or(at.standing.inherited);
}

/// Where it begins as plain noise in a wide format, a format may have been left unstated.
std::string hint_for(const Comparison& all, const Divergence& first) {
  const Observation& at = *first.at;
  if (&at == all.observations.data() && !all.alignment.tokens_checked &&
      at.distance.typical > margins::unrelated)
    return "It is the first tensor, and no tokens were recorded: check that both runs had the "
           "same.";
  if (!contains(std::array{Kind::unexplained, Kind::precision}, first.account.kind)) return "";
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    if (floor_of(dtype) > floor_of(all.precisions.working()) &&
        at.distance.typical > floor_of(dtype) / 32 &&
        at.distance.typical < margins::growth * floor_of(dtype)) {
      return fmt::format(
          "Rounding to {0} is of this size. If the target is meant to compute in it, "
          "state --precision {0}, or give --noise.",
          name_of(dtype));
    }
  }
  return "";
}

void add_divergences(const Comparison& all, Document& document, Json& json) {
  json["divergences"] = Json::array();
  for (const Divergence& each : all.divergences) {
    const Observation& at = *each.at;
    const bool is_first = &each == all.divergences.data();
    const double inherited = inherited_by(all, at);
    if (is_first || document.parts.size() == 1)
      document.parts.push_back(
          {is_first ? "First divergence" : "Later steps that add error of their own"});
    Part& part = document.parts.back();
    part.checks.push_back(
        {at.entry().label, Verdict::failed,
         fmt::format("{}: it {}", name_of(each.account.kind), each.account.message)});
    json["divergences"].push_back({{"tensor", at.entry().label},
                                   {"target_tensor", at.site.pair->target_entry->label},
                                   {"step", at.step},
                                   {"op", op_of(at)},
                                   {"kind", name_of(each.account.kind)},
                                   {"cause", each.account.message},
                                   {"error", json_number(at.distance.typical)},
                                   {"band", json_number(at.standing.ceiling)},
                                   {"inherited", json_number(inherited)},
                                   {"added", number_or_null(each.added)},
                                   {"case", each.case_text},
                                   {"replay", each.replay}});
    if (!is_first) continue;
    const std::string& other_name = at.site.pair->target_entry->label;
    part.facts = {{"step", std::to_string(at.step)},
                  {"in the target", other_name == at.entry().label ? "" : other_name},
                  {"error", fmt::format("{:.2g} in a typical row, {:.2g} in the worst",
                                        at.distance.typical, at.worst)},
                  {"noise band", "up to " + figure(at.standing.ceiling)},
                  {"inherited", figure(inherited)},
                  {"added", figure(each.added)},
                  {"case", each.case_text},
                  {"replay", each.case_text.empty() || !each.replay.empty() ? each.replay
                                                                            : "add --export DIR"},
                  {"not judged alone", at.own.guilt == Guilt::unknown ? at.own.reason : ""},
                  {"not exported", all.request.folder.empty() || !each.replay.empty()
                                       ? ""
                                       : "no known operator fails here on its own inputs"},
                  {"note", hint_for(all, each)}};
    std::erase_if(part.facts, [](const Setting& fact) { return fact.value.empty(); });
  }
}

/// A target that has diverged is no measure of noise, so that is taken from before.
bool is_near_tie(const Comparison& all, const Disagreement& first) {
  double noise = first.own;
  if (!all.divergences.empty())
    noise = std::min(
        noise, first.noise.value_or(all.divergences[0].at->standing.inherited * first.spread));
  return first.gap <=
         (margins::near_tie * noise) + (2 * rounding_of(all.precisions.working()) * first.size);
}

void add_logits(const Comparison& all, Document& document, Json& json) {
  const Logits& logits = all.logits;
  Json& own = json["logits"];
  if (logits.positions == 0) return;
  const auto positions = static_cast<double>(logits.positions);
  own = {{"tensor", logits.name},
         {"positions", logits.positions},
         {"top1_agreement", static_cast<double>(logits.agreeing) / positions},
         {"mean_kl", json_number(logits.total_kl / positions)},
         {"largest_kl", json_number(logits.largest_kl)},
         {"first_difference", nullptr}};
  Part part{"Logits"};
  part.facts = {{"top-1 agreement",
                 fmt::format("{} of {}", logits.agreeing, counted(logits.positions, "position"))},
                {"KL divergence", fmt::format("{:.2g} nats on average, {:.2g} at most",
                                              logits.total_kl / positions, logits.largest_kl)}};
  if (const std::optional<Disagreement>& first = logits.first) {
    const bool is_tie = is_near_tie(all, *first);
    own["first_difference"] = {{"step", first->step},
                               {"position", first->position},
                               {"reference_token", first->reference_token},
                               {"target_token", first->target_token},
                               {"gap", json_number(first->gap)},
                               {"near_tie", is_tie}};
    part.facts.push_back(
        {"first difference",
         fmt::format("step {}, position {}: token {} for {}, {:.2g} behind it in the reference; {}",
                     first->step, first->position, first->target_token, first->reference_token,
                     first->gap, is_tie ? "a near tie" : "no near tie")});
  }
  document.parts.push_back(std::move(part));
}

/// Each tensor in the step of the first divergence, or else in the step where it errs most.
void add_layers(const Comparison& all, Document& document, Json& json) {
  const Observation* first = all.divergences.empty() ? nullptr : all.divergences[0].at;
  std::vector<const Observation*> shown;
  std::map<std::string_view, std::size_t> places;
  for (const Observation& at : all.observations) {
    if (first != nullptr && at.step != first->step) continue;
    const auto [place, is_new] = places.emplace(at.entry().name, shown.size());
    if (is_new) shown.push_back(&at);
    if (at.standing.share > shown[place->second]->standing.share) shown[place->second] = &at;
  }
  Plot plot{"Error by layer",
            "The typical error of each tensor, against what rounding explains. After a divergence "
            "the band rises to the error that is inherited."};
  Table table{{"tensor", "step", "error", "worst row", "band", "noise run", "operator",
               "on its own inputs"}};
  for (const Observation* at : shown) {
    if (at == first) plot.marked = std::ssize(plot.places);
    plot.places.push_back(at->entry().label);
    plot.values.push_back(at->distance.typical);
    plot.ceiling.push_back(at->standing.ceiling);
    table.rows.push_back({at->entry().label, std::to_string(at->step), figure(at->distance.typical),
                          figure(at->worst), figure(at->standing.ceiling), figure(at->noise),
                          op_of(*at), std::string(own_text(*at))});
    json["tensors"].push_back({{"name", at->entry().label},
                               {"step", at->step},
                               {"error", json_number(at->distance.typical)},
                               {"worst_row", json_number(at->worst)},
                               {"band", json_number(at->standing.ceiling)},
                               {"share", json_number(at->standing.share)},
                               {"noise", number_or_null(at->noise)},
                               {"op", op_of(*at)},
                               {"own_inputs", own_text(*at)}});
  }
  document.parts.push_back({.heading = "Layers", .plots = {plot}, .is_long = true});
  document.parts.push_back({.table = table, .is_long = true});
}

/// Gives why the traces cannot pass, if something that matters could not be compared.
std::string add_coverage(const Comparison& all, Document& document, Json& json) {
  NameList nans;
  NameList infinite;
  NameList unjudged;
  NameList tipped;
  std::map<Guilt, Index> calls;
  bool has_values = false;
  for (const Observation& at : all.observations) {
    if (at.distance.reference_nans > 0) nans.add(at.entry().label);
    if (at.distance.reference_infinities == element_count(at.entry().shape))
      infinite.add(at.entry().label);
    if (at.distance.differing > 0 && !at.diverges()) tipped.add(at.entry().label);
    if (!at.own.reason.empty())
      unjudged.add(fmt::format("{} ({})", at.entry().label, at.own.reason));
    if (at.entry().call) ++calls[at.own.guilt];
    has_values = has_values || at.distance.distinct_rows > 0;
  }
  const Index judged = calls[Guilt::cleared] + calls[Guilt::suspected] + calls[Guilt::guilty];
  Part part{"Compared"};
  part.facts = {
      {"tensors", fmt::format("{} in {}", all.observations.size(),
                              counted(std::ssize(all.alignment.steps), "step"))},
      {"precision", fmt::format("{} against {}", name_of(all.precisions.reference),
                                name_of(all.precisions.target))},
      {"noise",
       all.noise ? all.noise->path : "from the precision, and the growth over earlier layers"},
      {"operators", fmt::format("{} of {} judged on their own inputs", judged,
                                counted(judged + calls[Guilt::unknown] + calls[Guilt::unstable],
                                        "recorded call"))}};
  if (!all.reference.is_ordered)
    part.facts.push_back({"order", "by name, since the reference records none"});
  if (!all.alignment.tokens_checked)
    part.facts.push_back({"tokens", "not checked, since a trace records none"});
  json["compared"] = {{"steps", all.alignment.steps.size()},
                      {"tensors", all.observations.size()},
                      {"calls_judged", judged},
                      {"precision", name_of(all.precisions.working())},
                      {"tokens_checked", all.alignment.tokens_checked}};
  std::vector<std::string> unreadable = all.reference.unreadable;
  unreadable.insert(unreadable.end(), all.target.unreadable.begin(), all.target.unreadable.end());
  const auto list = [&](const char* key, const char* words, std::span<const std::string> names) {
    constexpr std::size_t most_shown = 6;
    json["not_compared"][key] = std::vector(names.begin(), names.end());
    if (names.empty()) return;
    part.facts.push_back(
        {words,
         fmt::format("{}{}", fmt::join(names.first(std::min(names.size(), most_shown)), ", "),
                     names.size() > most_shown
                         ? fmt::format(" and {} more", names.size() - most_shown)
                         : "")});
  };
  const Alignment& alignment = all.alignment;
  list("only_in_reference", "unmatched in the reference", alignment.only_in_reference.all());
  list("only_in_target", "unmatched in the target", alignment.only_in_target.all());
  list("not_in_noise", "not in the noise run", alignment.not_in_noise.all());
  list("other_shapes", "other shapes", alignment.misshapen.all());
  list("unreadable", "of no known type", unreadable);
  list("idle_rules", "rules that match nothing", alignment.idle_rules);
  list("nan_in_reference", "NaN in the reference", nans.all());
  list("calls", "not judged alone", unjudged.all());
  list("after_choices", "only operators judged after", tipped.all());
  document.parts.push_back(std::move(part));
  if (!nans.all().empty()) return fmt::format("the reference holds NaN in {}", nans.all()[0]);
  if (!infinite.all().empty())
    return fmt::format("the reference holds nothing but infinities in {}", infinite.all()[0]);
  if (!has_values) return "the matched tensors hold nothing but zeros and integers";
  if (alignment.misshapen.all().empty() || !tipped.all().empty()) return "";
  return fmt::format("the shapes of {} differ; align or ignore it with --map",
                     alignment.misshapen.all()[0]);
}

}  // namespace

Document document_of(const Comparison& all) {
  Document document{"opdiff trace"};
  Json json = {{"verdict", ""},
               {"summary", ""},
               {"reference", all.request.reference},
               {"target", all.request.target},
               {"first_divergence", nullptr}};
  add_divergences(all, document, json);
  add_logits(all, document, json);
  const std::string obstacle = add_coverage(all, document, json);
  add_layers(all, document, json);
  if (all.divergences.empty()) {
    document.verdict = obstacle.empty() ? Verdict::passed : Verdict::unjudged;
    document.summary = obstacle.empty()
                           ? fmt::format("no divergence beyond rounding in {}",
                                         counted(std::ssize(all.observations), "tensor"))
                           : "no divergence was found, but " + obstacle;
    const Index unmatched = std::ssize(all.alignment.only_in_reference.all()) +
                            std::ssize(all.alignment.only_in_target.all());
    if (unmatched > 0)
      document.summary += fmt::format("; {} unmatched", counted(unmatched, "name"));
  } else {
    const Divergence& first = all.divergences[0];
    json["first_divergence"] = first.at->entry().label;
    document.verdict = Verdict::failed;
    document.summary =
        fmt::format("the first divergence is {} in step {} ({})", first.at->entry().label,
                    first.at->step, name_of(first.account.kind));
  }
  json["verdict"] = name_of(document.verdict);
  json["summary"] = document.summary;
  document.json = json_text(report_format.with(json));
  return document;
}

}  // namespace opdiff::trace
