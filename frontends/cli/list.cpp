#include "commands.h"

#include <opdiff/targets/registry.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

namespace opdiff::cli {
namespace {

void list_operators() {
  fmt::print("Operators, with their options for --set\n");
  for (const Operator& op : all_operators()) {
    fmt::print("  {}: {}\n", op.definition.name, op.definition.summary);
    std::vector<std::string_view> sizes;
    for (const FieldDescription& field : op.definition.fields) {
      if (field.role == Field::Role::size) {
        sizes.push_back(field.name);
        continue;
      }
      std::string setting(field.name);
      if (field.role == Field::Role::option) setting += '=' + field.default_value;
      const bool flag = !field.choices.empty() && field.choices.front() == "false";
      fmt::print(
          "    {:<26} {}{}\n", setting, field.meaning,
          field.choices.empty() || flag ? "" : fmt::format(" [{}]", fmt::join(field.choices, "|")));
    }
    fmt::print("    sizes:  {}\n", fmt::join(sizes, ", "));
    fmt::print("    inputs: {}\n", fmt::join(op.fixtures.input_names(), ", "));
  }
}

void list_paths() {
  fmt::print("Paths\n");
  for (const Path& path : all_paths()) fmt::print("  {:<15} {}\n", path.name, path.summary);
}

void list_targets() {
  fmt::print("Targets (* runs by default)\n");
  for (const TargetEntry& entry : all_targets()) {
    if (contains(all_specimens(), entry.name, &variants::Specimen::name)) continue;
    fmt::print("  {}{}: {}\n", entry.name, entry.run == Run::by_default ? "*" : "", entry.summary);
    try {
      for (const Kernel& kernel : entry.load()) {
        fmt::print("    {:<13} {}\n", kernel.op, fmt::join(kernel.paths, ", "));
      }
    } catch (const UsageError& absence) {
      fmt::print("    {}\n", absence.what());
    }
  }
}

void list_specimens() {
  fmt::print("Targets that test opdiff itself, for --target and selftest\n");
  for (const variants::Specimen& specimen : all_specimens())
    fmt::print("  {}: {}\n", specimen.name, specimen.summary);
}

/// For each operator, the paths that targets claim against the targets that have it.
void list_coverage() {
  std::vector<Target> targets;
  std::vector<std::string> absent;
  for (const TargetEntry& entry : all_targets()) {
    if (contains(all_specimens(), entry.name, &variants::Specimen::name)) continue;
    try {
      targets.push_back({entry.name, entry.load()});
    } catch (const UsageError&) {
      absent.push_back(entry.name);
    }
  }
  fmt::print("Operator by path by target\n");
  for (const Operator& op : all_operators()) {
    std::string_view label = op.definition.name;
    for (const Path& path : all_paths()) {
      std::vector<std::string_view> names;
      for (const Target& target : targets) {
        const auto claims = [&](const Kernel& kernel) {
          return kernel.op == op.definition.name && contains(kernel.paths, path.name);
        };
        if (std::ranges::any_of(target.kernels, claims)) names.emplace_back(target.name);
      }
      if (!names.empty())
        fmt::print("  {:<13} {:<15} {}\n", std::exchange(label, ""), path.name,
                   fmt::join(names, " "));
    }
  }
  if (!absent.empty()) fmt::print("  absent here: {}\n", fmt::join(absent, " "));
}

void list_topic(const std::string& topic) {
  const std::vector<void (*)()> lists = {list_operators, list_paths, list_targets, list_coverage,
                                         list_specimens};
  if (!topic.empty()) {
    lists[choose("list", topic, {"operators", "paths", "targets", "coverage", "faults"})]();
    return;
  }
  for (const auto list : lists) {
    if (list != lists.front()) fmt::print("\n");
    list();
  }
}

}  // namespace

void add_list(Command& opdiff) {
  Command command = opdiff.subcommand("list", "Show the operators, paths and targets");
  auto& topic = command.keep<std::string>();
  command.word("topic", "operators, paths, targets, coverage or faults (default: all)", topic);
  command.does([&] {
    list_topic(topic);
    return Verdict::passed;
  });
}

}  // namespace opdiff::cli
