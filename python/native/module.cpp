// attnjit._core, which _core.pyi describes. It is private to the package.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "generator/language/settings.h"
#include "python/native/call.h"
#include "python/native/workbench.h"
#include "runtime/planning/plan_record.h"
#include "support/cores.h"
#include "tuner/spec_names.h"

namespace attnjit::python {
namespace {

namespace nb = nanobind;

void raise_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* type = error.kind() == ErrorKind::invalid_input ? "InvalidInputError"
                       : error.kind() == ErrorKind::unsupported ? "UnsupportedError"
                                                                : "Error";
    // A message may quote a file that is not UTF-8.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(nb::module_::import_("attnjit._errors").attr(type).ptr(), message.ptr());
  }
}

std::vector<std::string> names_of(const PlanCache& plans, Operand::Use use) {
  std::vector<std::string> names;
  for (const Operand& operand : plans.operands()) {
    if (operand.use == use) names.push_back(operand.name);
  }
  return names;
}

template <class Declarations>
std::vector<std::string> names_in(const Declarations& declarations) {
  std::vector<std::string> names;
  for (const auto& declaration : declarations) names.push_back(declaration.name);
  return names;
}

std::vector<std::map<std::string, std::string>> choices_of(const PlanCache& plans) {
  std::vector<std::map<std::string, std::string>> all;
  for (const auto& [phase, family, config, source] : plans.choices())
    all.push_back({{"phase", phase}, {"family", family}, {"config", config}, {"config_source", source}});
  return all;
}

bool states_types(const PlanCache& plans) {
  const Modes& modes = plans.spec().definition()->modes;
  return modes.dtype || modes.k_dtype || modes.v_dtype;
}

/// The spec's own tensors that it reads by where a key is stored, as opposed to its position `k`.
std::set<std::string> tensors_by_key_storage(const PlanCache& plans) {
  const Definition& definition = *plans.spec().definition();
  std::set<std::string> names;
  for (const Expr node : schedule(active_formulas(definition))) {
    if (node->op == Op::load && node.depends_on(uses(Var::k_idx, Var::slot, Var::k_start)))
      names.insert(definition.tensors[static_cast<std::size_t>(node->index)].name);
  }
  return names;
}

using TypeAndShape = std::pair<std::string, std::vector<std::int64_t>>;
/// A symbol's number or -1, and the extent is `symbol * factor // divisor + offset`. Null for any extent.
using AxisRule = std::optional<std::tuple<int, std::int64_t, std::int64_t, std::int64_t>>;
using Layout = std::pair<std::string_view, std::vector<AxisRule>>;

/// Every tensor's type and axes, from which a tracer works out the outputs of symbolic inputs.
std::map<std::string, Layout> layouts(const PlanCache& plans, const std::map<std::string, TypeAndShape>& inputs) {
  Tensors tensors;
  for (const auto& [name, input] : inputs) {
    TensorView view{.dtype = dtype_named(input.first)};
    for (const std::int64_t extent : input.second) view.shape.push_back(extent);
    tensors.set(name, view);
  }
  std::map<std::string, Layout> result;
  const Problem problem(plans.spec().definition(), tensors, 1);
  for (const Operand& operand : problem.operands) {
    auto& [dtype, axes] = result[operand.name];
    dtype = name_of(operand.dtype);
    for (const Axis& axis : operand.axes) {
      AxisRule& rule = axes.emplace_back();
      if (axis.may_be_one) continue;
      if (axis.rule == Axis::Rule::fixed) rule = {-1, 1, 1, axis.extent};
      if (axis.rule != Axis::Rule::symbol) continue;
      rule = {static_cast<int>(axis.symbol), 1, axis.divisor, axis.extent};
      if (axis.symbol != Symbol::keys) continue;
      const int page_size = problem.geometry.page_size;  // As `Binding::output_keys` has it.
      rule = {static_cast<int>(page_size > 0 ? Symbol::table : Symbol::kv_tokens), std::max(page_size, 1), 1, 0};
    }
  }
  return result;
}

void define(nb::module_& module) {
  nb::register_exception_translator(raise_error);
  nb::set_leak_warnings(false);  // Devices, and the plans of CUDA graphs, last for the life of the process.
  module.attr("version") = ATTNJIT_VERSION;
  module.def("default_threads", default_threads);
  module.def("read_spec", [](const std::string& path_or_name, const Overrides& defines) {
    const Spec spec = find_spec(path_or_name, defines);
    return std::pair(spec.name(), spec.definition()->sources.front().text);
  });

  nb::class_<ArrayDevice>(module, "Device")
      .def(nb::init<const std::string&, int, std::uintptr_t, bool>(), nb::call_guard<nb::gil_scoped_release>())
      .def("empty", &ArrayDevice::empty);

  nb::class_<PlanCache>(module, "Plans", nb::is_weak_referenceable())
      .def(
          "__init__",
          [](PlanCache* self, const std::string& text, const Overrides& defines, const std::string& name,
             const std::optional<std::vector<std::string>>& outputs) {
            new (self) PlanCache(Spec::parse(text, defines, name), outputs);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("kind", [](const PlanCache& self) { return kind_name(self.spec().definition()->modes); })
      .def_prop_ro("name", [](const PlanCache& self) { return readable_name(*self.spec().definition()); })
      .def_prop_ro("params", [](const PlanCache& self) { return names_in(self.spec().definition()->params); })
      .def_prop_ro("tensors", [](const PlanCache& self) { return names_in(self.spec().definition()->tensors); })
      .def_prop_ro("states_types", states_types)
      .def_prop_ro("tensors_by_key_storage", tensors_by_key_storage)
      .def_prop_ro("outputs", &PlanCache::outputs)
      .def_prop_ro("possible_outputs", [](const PlanCache& self) { return names_of(self, Operand::Use::output); })
      .def_prop_ro("updated", [](const PlanCache& self) { return names_of(self, Operand::Use::updated); })
      .def_prop_ro("choices", choices_of)
      .def("layouts", layouts)
      .def("prepare", prepare)
      .def("renew", &PlanCache::renew)
      .def("call", call, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());

  nb::class_<Workbench>(module, "Workbench")
      .def(nb::init<PlanCache&, const ArrayDevice&, const nb::dict&, nb::handle, std::uintptr_t>(),
           nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 5>())
      .def("explain", &Workbench::explain)
      .def("source", &Workbench::source)
      .def("check", &Workbench::check)
      .def("reference", &Workbench::reference)
      .def("tune", &Workbench::tune)
      .def("plan", &Workbench::plan)
      .def("plan_ahead", &Workbench::plan_ahead);
}

}  // namespace
}  // namespace attnjit::python

NB_MODULE(_core, module) { attnjit::python::define(module); }
