#include "calls.h"

#include <opdiff/check/units.h>
#include <opdiff/check/verify.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/report/html.h>
#include <opdiff/report/json.h>
#include <opdiff/report/junit.h>
#include <opdiff/report/text.h>
#include <opdiff/targets/own/load.h>
#include <opdiff/targets/worker/worker.h>

namespace opdiff::python {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using InOwnMode = nb::call_guard<FloatMode>;

/// Gives the error that stopped a run its own type again.
template <class Action>
auto unwrapped(const Action& action) {
  try {
    return action();
  } catch (const RunStopped& stop) {
    std::rethrow_exception(stop.cause);
  }
}

void bind_report(nb::module_& module) {
  nb::class_<Report>(module, "Report")
      .def_prop_ro(
          "text", [](const Report& self) { return to_text(self); }, InOwnMode())
      .def_prop_ro("verdict", [](const Report& self) { return name_of(self.verdict()); })
      .def_prop_ro("cause", &Report::cause)
      .def_prop_ro("invariant", &Report::invariant)
      .def_prop_ro("kinds",
                   [](const Report& self) {
                     nb::list names;
                     for (const Kind kind : self.kinds()) names.append(name_of(kind));
                     return names;
                   })
      .def_prop_ro("not_covered",
                   [](const Report& self) {
                     std::vector<std::string> gaps = self.not_covered;
                     for (const Section& section : self.sections)
                       gaps.insert(gaps.end(), section.not_covered.begin(),
                                   section.not_covered.end());
                     return gaps;
                   })
      .def_prop_ro("counts",
                   [](const Report& self) {
                     nb::dict counts;
                     for (const Status status :
                          {Status::passed, Status::failed, Status::unsupported, Status::mistrusted})
                       counts[nb::cast(name_of(status))] = self.count(status);
                     return counts;
                   })
      .def(
          "to_json", [](const Report& self) { return to_json(self); }, InOwnMode())
      .def("to_junit", to_junit, InOwnMode())
      .def("to_html", to_html, InOwnMode())
      .def_prop_ro("advice", [](const Report& self) {
        for (const Section& section : self.sections) {
          if (!section.causes.empty()) return section.causes[0].advice;
        }
        return std::string();
      });
}

void bind_kernels(nb::module_& module) {
  nb::class_<Statement>(module, "Statement")
      .def(nb::init<std::string>())
      .def("set",
           [](Statement& self, std::string name, std::vector<std::string> values) {
             self.set({std::move(name), std::move(values)});
           })
      .def("add_shapes",
           [](Statement& self,
              const std::vector<std::pair<std::string, std::vector<std::string>>>& given) {
             Sweep lists;
             for (const auto& [name, values] : given) lists.push_back({name, values});
             self.add_shapes(lists);
           })
      .def("require", [](Statement& self, nb::object condition) {
        self.where = as_condition(std::move(condition));
      });
  nb::class_<OwnKernel>(module, "Kernel")
      .def(
          "__init__",
          [](OwnKernel* self, Statement statement, nb::object run,
             std::optional<std::vector<std::string>> receives, std::vector<std::string> not_covered,
             nb::object inspect) {
            new (self) OwnKernel{std::move(statement),
                                 as_kernel(run),
                                 std::move(receives),
                                 {},
                                 std::move(not_covered)};
            self->inspect = as_inspector(std::move(inspect));
            self->timer = as_timer(std::move(run));
          },
          nb::arg("statement"), nb::arg("run"), nb::arg("receives").none(), nb::arg("not_covered"),
          nb::arg("inspect"))
      .def("isolated",
           [](const OwnKernel& self, const std::string& python, const nb::bytes& payload) {
             const std::string bytes(payload.c_str(), payload.size());
             const nb::gil_scoped_release unlocked;
             return unwrapped([&] { return isolated(self, python, bytes, heed_signals); });
           });
  module.def("serve", [](const nb::object& load) {
    const nb::gil_scoped_release unlocked;
    worker::serve_own([&](const std::string& payload) {
      const nb::gil_scoped_acquire lock;
      const nb::object loaded = load(nb::bytes(payload.data(), payload.size()));
      if (nb::isinstance<nb::str>(loaded)) throw UsageError(nb::cast<std::string>(loaded));
      return std::vector{nb::cast<OwnKernel>(loaded)};
    });
  });
}

void bind_plans(nb::module_& module) {
  nb::class_<Unit>(module, "Unit")
      .def_ro("name", &Unit::name)
      .def_ro("may_skip", &Unit::may_skip)
      .def("run", [](const Unit& self) { return self.run(); }, Unlocked());
  nb::class_<Plan>(module, "Plan")
      .def("__init__",
           [](Plan* self, const std::string& name, const OwnKernel& kernel, std::string_view tier,
              std::string_view seed, std::string suite, std::string tolerance,
              std::vector<std::string> cases) {
             const Request request{.tier = parse_tier(tier),
                                   .seed = parse_seed(seed),
                                   .cases = std::move(cases),
                                   .suite = std::move(suite),
                                   .tolerance = std::move(tolerance)};
             new (self) Plan(make_plan(request, name, {kernel}));
             self->report.reproduce = "opdiff.check(..., case={})";
           })
      .def("units", split_into_units)
      .def(
          "run",
          [](const Plan& self) {
            return unwrapped([&] {
              return run(self, {[](const SectionPlan&, Index, Index) { heed_signals(); }});
            });
          },
          Unlocked());
}

GivenInputs given(const std::vector<Buffer>& in_order, const NamedBuffers& by_name) {
  GivenInputs inputs{{}, tensors_of(by_name)};
  for (const Buffer& buffer : in_order) inputs.in_order.push_back(buffer.tensor);
  return inputs;
}

void bind_given(nb::module_& module) {
  module.def("verify", [](const Statement& statement, const std::vector<Buffer>& in_order,
                          const NamedBuffers& by_name, const Results& results) {
    const nb::gil_scoped_release unlocked;
    return verify(find_operator(statement.op), statement, given(in_order, by_name),
                  returned(results));
  });
  module.def("reference", [](const Statement& statement, const std::vector<Buffer>& in_order,
                             const NamedBuffers& by_name) {
    std::vector<Buffer> results;
    for (const NamedTensor& result :
         reference_of(find_operator(statement.op), statement, given(in_order, by_name)))
      results.push_back({result.tensor});
    return results;
  });
  module.def("compare", [](const std::string& name, nb::object candidate, nb::object reference,
                           nb::object exact, const NamedBuffers& inputs, std::string_view path) {
    const Comparison comparison{name, as_tensor_function(std::move(candidate)),
                                as_tensor_function(std::move(reference)),
                                as_tensor_function(std::move(exact))};
    const nb::gil_scoped_release unlocked;
    return unwrapped([&] { return compare(comparison, tensors_of(inputs), find_path(path)); });
  });
  module.def("in_own_mode", [](const nb::callable& action) { return action(); }, InOwnMode());
  module.def("storage_of", [](std::string_view path) { return name_of(find_path(path).storage); });
  module.def("plain_path_of",
             [](std::string_view dtype) { return plain_path_of(find_dtype(dtype)).name; });
}

}  // namespace
}  // namespace opdiff::python

// NOLINTNEXTLINE(readability-identifier-naming,performance-unnecessary-value-param)
NB_MODULE(_core, module) {
  using namespace opdiff::python;
  // A suite made at import holds its function until the interpreter has gone.
  nb::set_leak_warnings(false);
  const nb::exception<opdiff::UsageError> usage_error(module, "UsageError", PyExc_ValueError);
  module.attr("__version__") = opdiff::empty_plan().report.identity.version;
  bind_calls(module);
  bind_report(module);
  bind_kernels(module);
  bind_plans(module);
  bind_given(module);
}
