// Turns a request into a plan: which kernels, held to which statements, on which paths and cases.
#include <opdiff/check/calibrated.h>
#include <opdiff/check/own.h>
#include <opdiff/check/run.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/fixtures/suite_file.h>
#include <opdiff/targets/own/load.h>
#include <opdiff/targets/registry.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

namespace opdiff {
namespace {

std::vector<std::string> without_repeats(const std::vector<std::string>& names) {
  std::vector<std::string> result;
  for (const std::string& name : names) {
    if (!contains(result, name)) result.push_back(name);
  }
  return result;
}

bool has_formats_of(const Kernel& kernel, const Path& path) {
  return std::ranges::any_of(kernel.paths, [&](const std::string& name) {
    return find_path(name).storage == path.storage;
  });
}

class PlanMaker {
 public:
  PlanMaker(const Request& request, const Operator* own_op) : request_(request), own_op_(own_op) {
    for (const std::string& name : request.paths) find_path(name);
    for (const std::string& name : request.ops) find_operator(name);
    check_settings();
    for (const std::string& text : request.cases)
      cases_.push_back(read_case(text, operator_named(parse_case(text).op)));
    if (!request.suite.empty()) read_suite();
    if (cases_.empty()) plan_.report.tier = name_of(request.tier);
  }

  /// A named target must be present. A default one that is absent is only noted.
  void add_targets() {
    plan_.targets_named = !request_.targets.empty();
    for (const std::string& name : without_repeats(request_.targets)) {
      if (names_a_file(name)) {
        add_own(name, load_file(name));
      } else {
        add_built_in(load_target(name));
      }
    }
    for (const TargetEntry& entry : all_targets()) {
      if (plan_.targets_named || entry.run != Run::by_default) continue;
      try {
        add_built_in({entry.name, entry.load()});
      } catch (const TargetAbsent& absence) {
        plan_.report.not_covered.emplace_back(absence.what());
      }
    }
  }

  void add_own(const std::string& name, const std::vector<OwnKernel>& kernels) {
    Target target{name};
    for (OwnKernel own : kernels) {
      const Operator& op =
          operator_named(own.statement.op.empty() ? only_operator(name) : own.statement.op);
      const bool states_nothing = own.statement.entries.empty();
      const bool states_no_path = own.statement.paths.empty();
      own.statement = statement_for(op, own);
      std::vector<std::string> paths = request_.paths;
      for (const Case& c : cases_) {
        paths.emplace_back(c.path.name);
        if (!states_nothing || c.op != op.definition.name) continue;
        // With nothing else to go by, the case says what the kernel does.
        for (const auto& [option, value] : c.settings) {
          if (op.definition.find(option)->role != Field::Role::size)
            own.statement.set({option, {value}});
        }
      }
      if (states_no_path && !paths.empty()) own.statement.paths = paths;
      if (own.statement.paths.empty() && !op.definition.usual_path.empty())
        own.statement.paths = {std::string(op.definition.usual_path)};
      // Of several operators, those that have none of the paths are left out.
      const auto is_taken = [&](const std::string& path) {
        return op.definition.takes(find_path(path));
      };
      if (kernels.size() > 1 && states_no_path && !own.statement.paths.empty()) {
        std::erase_if(own.statement.paths, std::not_fn(is_taken));
        if (own.statement.paths.empty()) continue;
      }
      target.kernels.push_back(adopt(op, own));
    }
    const std::size_t first = plan_.sections.size();
    add(target);
    for (std::size_t i = first; i < plan_.sections.size(); ++i) {
      SectionPlan& section = plan_.sections[i];
      if (!request_.suite.empty()) section.options = {"--suite", request_.suite};
      for (const std::string& word : words_of(entries_for(*section.op)))
        section.options.insert(section.options.end(), {"--set", word});
    }
  }

  /// Whatever was asked for by name must be run by some section.
  Plan finish() {
    const auto require = [&](const std::string& what, const auto& serves) {
      if (std::ranges::any_of(plan_.sections, serves)) return;
      throw UsageError(fmt::format("nothing to run for {}: {}", what, fmt::join(offers_, ". ")));
    };
    for (const std::string& name : request_.paths)
      require("path " + name,
              [&](const SectionPlan& section) { return section.path.name == name; });
    for (const std::string& name : request_.ops)
      require("operator " + name,
              [&](const SectionPlan& section) { return section.kernel.op == name; });
    for (const std::string& name : named_targets_)
      require("target " + name, [&](const SectionPlan& section) { return section.target == name; });
    for (const Range& range : request_.sweep) {
      require("the setting " + range.name, [&](const SectionPlan& section) {
        return contains(entries_for(*section.op), range.name, &Range::name);
      });
    }
    if (!request_.tolerance.empty()) apply_tolerance(request_.tolerance, plan_);
    return std::move(plan_);
  }

 private:
  [[nodiscard]] const Operator& operator_named(std::string_view name) const {
    return own_op_ != nullptr && own_op_->definition.name == name ? *own_op_ : find_operator(name);
  }

  void check_settings() const {
    std::vector<std::string_view> settings;
    for (const Operator& op : all_operators()) {
      if (!request_.ops.empty() && !contains(request_.ops, op.definition.name)) continue;
      for (const FieldDescription& field : op.definition.fields) {
        if (!contains(settings, field.name)) settings.push_back(field.name);
      }
    }
    for (const Range& range : request_.sweep) {
      if (const std::string name = setting_named_by(range); !name.empty())
        choose("setting", name, settings);
    }
  }

  void read_suite() {
    suite_ = read_suite_file(request_.suite);
    try {
      for (const Statement& statement : suite_) {
        if (own_op_ == nullptr || statement.op == own_op_->definition.name)
          statement.validate(operator_named(statement.op).definition);
      }
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("'{}': {}", request_.suite, error.what()));
    }
  }

  [[nodiscard]] std::string only_operator(const std::string& target) const {
    std::vector<std::string> names = request_.ops;
    for (const Case& c : cases_) names.push_back(c.op);
    for (const Statement& statement : names.empty() ? suite_ : std::vector<Statement>())
      names.push_back(statement.op);
    if (without_repeats(names).size() == 1) return names[0];
    throw UsageError(fmt::format("{} does not state its operator; name one with --op", target));
  }

  [[nodiscard]] Sweep entries_for(const Operator& op) const {
    Sweep entries = request_.sweep;
    std::erase_if(entries, [&](const Range& range) {
      const std::string name = setting_named_by(range);
      return !name.empty() && op.definition.find(name) == nullptr;
    });
    return entries;
  }

  /// The kernel's own word counts for more than the suite file's, and the request's for most.
  [[nodiscard]] Statement statement_for(const Operator& op, const OwnKernel& own) const {
    Statement statement{op.definition.name};
    for (const Range& entry : own.defaults) statement.set(entry);
    for (const Statement& table : suite_) {
      if (table.op == statement.op) statement.merge(table);
    }
    statement.merge(own.statement);
    for (const Range& entry : entries_for(op)) statement.set(entry);
    return statement;
  }

  void add_built_in(Target target) {
    if (!cases_.empty() && (!request_.sweep.empty() || !request_.suite.empty())) {
      throw UsageError(fmt::format(
          "--case excludes --set and --suite for {}, which states its own limits", target.name));
    }
    bool has_own_layout = false;
    for (Kernel& kernel : target.kernels) {
      kernel.statement = statement_for(find_operator(kernel.op), {});
      has_own_layout |= std::exchange(kernel.statement.layout, {}).is_stated();
      kernel.deterministic |= kernel.statement.deterministic;
    }
    if (has_own_layout) plan_.report.not_covered.push_back(target.name + " keeps its own layout");
    add(target);
  }

  void add(const Target& target) {
    std::vector<std::string> kernels;
    kernels.reserve(target.kernels.size());
    for (const Kernel& kernel : target.kernels)
      kernels.push_back(fmt::format("{} on {}", kernel.op, fmt::join(kernel.paths, ", ")));
    offers_.push_back(fmt::format("{} has {}", target.name, fmt::join(kernels, "; ")));
    if (plan_.targets_named) named_targets_.push_back(target.name);
    for (const Case& c : cases_) add_case(target, c);
    for (const Kernel& kernel : target.kernels) {
      if (cases_.empty() && (request_.ops.empty() || contains(request_.ops, kernel.op)))
        add_suites(target, kernel);
    }
  }

  void note_absence(const Target& target, std::string_view op, std::string_view path) {
    const std::string note = fmt::format("{} has no {} on {}", target.name, op, path);
    if (!contains(plan_.report.not_covered, note)) plan_.report.not_covered.push_back(note);
  }

  /// Of a target's kernels for an operator, those that claim the path; failing that, its formats.
  static bool serves(const Target& target, const Kernel& kernel, const Path& path) {
    const auto claims = [&](const Kernel& other) {
      return other.op == kernel.op && contains(other.paths, path.name);
    };
    return claims(kernel) ||
           (has_formats_of(kernel, path) && std::ranges::none_of(target.kernels, claims));
  }

  void add_suites(const Target& target, const Kernel& kernel) {
    if (!request_.suite.empty() && !contains(suite_, kernel.op, &Statement::op)) {
      const std::string note = fmt::format("'{}' has no table [{}]", request_.suite, kernel.op);
      offers_.push_back(note);
      if (!contains(plan_.report.not_covered, note)) plan_.report.not_covered.push_back(note);
      return;
    }
    std::vector<std::string> paths = request_.paths;
    if (paths.empty())
      paths = kernel.statement.paths.empty() ? kernel.paths : kernel.statement.paths;
    for (const std::string& name : without_repeats(paths)) {
      const Path& path = find_path(name);
      if (serves(target, kernel, path)) {
        plan_.sections.push_back(plan_section(target.name, operator_named(kernel.op), kernel,
                                              {path, {}, request_.tier, request_.seed}));
      } else if (std::ranges::none_of(target.kernels, [&](const Kernel& other) {
                   return other.op == kernel.op && serves(target, other, path);
                 })) {
        note_absence(target, kernel.op, name);
      }
    }
  }

  void add_case(const Target& target, const Case& c) {
    const std::size_t before = plan_.sections.size();
    for (const Kernel& kernel : target.kernels) {
      if (kernel.op != c.op || !serves(target, kernel, c.path)) continue;
      const std::string objection = kernel.statement.objection(operator_named(c.op).definition, c);
      if (!objection.empty())
        throw UsageError(
            fmt::format("{} does not take '{}': {}", target.name, to_text(c), objection));
      // The full tier's number of repeats, so that a case reproduces from either tier.
      plan_.sections.push_back({target.name, &operator_named(c.op), kernel, c.path, {c}, 3, false});
      plan_.sections.back().may_explore = true;
    }
    if (plan_.sections.size() > before) return;
    if (plan_.targets_named) {
      throw UsageError(
          fmt::format("nothing to run for {} on {}: {}", c.op, c.path.name, offers_.back()));
    }
    note_absence(target, c.op, c.path.name);
  }

  const Request& request_;
  const Operator* own_op_;
  std::vector<Case> cases_;
  std::vector<Statement> suite_;
  std::vector<std::string> named_targets_;
  std::vector<std::string> offers_;  ///< what each target has, for when nothing runs
  Plan plan_ = empty_plan();
};

}  // namespace

Plan make_plan(const Request& request) {
  const FloatMode mode;
  PlanMaker maker(request, nullptr);
  maker.add_targets();
  return maker.finish();
}

Plan make_plan(const Request& request, const std::string& target,
               const std::vector<OwnKernel>& kernels, const Operator* op) {
  const FloatMode mode;
  PlanMaker maker(request, op);
  maker.add_own(target, kernels);
  return maker.finish();
}

}  // namespace opdiff
