#include "tuner/job.h"

#include <algorithm>

#include "generator/language/settings.h"
#include "generator/problem/identity.h"
#include "support/arithmetic.h"
#include "support/errors.h"

namespace attnjit {
namespace {

std::int64_t sequences_on_axis(Layout layout, std::int64_t batch) { return layout == Layout::ragged ? batch : 1; }

Shape shape_like(const Problem& problem, const Sizes& sizes) {
  const std::int64_t batch = std::max<std::int64_t>(sizes.batch, 1);
  const auto each = [&](Layout layout, std::int64_t tokens) {
    return std::max<std::int64_t>(ceil_div(tokens, sequences_on_axis(layout, batch)), 1);
  };
  const bool append = problem.modes().kind == Kind::append;
  const std::int64_t q_len = each(append ? Layout::ragged : problem.modes().q_layout, sizes.query_tokens);
  // New tokens need slots, though a paged cache shows no length.
  const std::int64_t kv_len = std::max(each(problem.modes().kv_layout, sizes.kv_len), append ? q_len : 1);
  return {batch, q_len, kv_len, tensor_dims(problem)};
}

/// The problem's spec, with the type that its tensors gave it.
Spec typed_spec(const Problem& problem) {
  const Definition& definition = *problem.definition;
  Overrides overrides = definition.overrides;
  if (!definition.modes.dtype) overrides["dtype"] = name_of(problem.dtype);
  return Spec::parse(definition.sources.front().text, overrides, definition.name());
}

}  // namespace

void require_params(const Definition& definition, const Params& params) {
  check_params(definition, params);
  for (const Expr node : schedule(active_formulas(definition))) {
    if (node->op != Op::param) continue;
    const ParamDeclaration& param = definition.params[static_cast<std::size_t>(node->index)];
    if (!param.default_value && !params.contains(param.name))
      reject("the spec '{0}' needs a value for the param '{1}'; give it with -P {1}=VALUE", definition.name(),
             param.name);
  }
}

Job Job::of_shape(const Spec& spec, const Shape& shape, const Params& params, std::size_t alignment) {
  Problem problem = make_problem(spec, shape, Lengths::equal, alignment);
  require_params(*problem.definition, params);
  if (shape.batch * std::max(shape.q_len, shape.kv_len) > int32_max)
    reject("the shape {} has more than 2^31 tokens", shape.text());
  const Sizes sizes = sizes_of(problem, shape);
  return {{std::move(problem), {sizes}}, shape, params};
}

Job Job::of_file(const Spec& spec, const std::string& file, const Params& params, std::size_t alignment) {
  if (std::filesystem::is_other(file))
    reject("the tuner reads '{}' more than once, so it must be a regular file", file);
  const Workload workload = load_workload(spec, file, params);
  HostTensors tensors = workload.make_outputs();
  tensors.insert(workload.inputs.begin(), workload.inputs.end());
  const Problem problem(spec.definition(), views_of(tensors), alignment);
  const Sizes sizes = HostBinding(workload).binding().sizes();
  return {{problem, {sizes}}, shape_like(problem, sizes), params, file};
}

std::vector<Job> Job::of_record(const PlanRecord& record, const Params& params) {
  const Problem& problem = record.problem;
  Params own = record.params;
  for (const ParamDeclaration& param : problem.definition->params) {
    if (params.contains(param.name)) own[param.name] = params.at(param.name);
  }
  require_params(*problem.definition, own);
  std::vector<Job> jobs;
  for (const Sizes& sizes : record.sizes) {
    const Shape shape = shape_like(problem, sizes);
    if (dims_of(make_problem(typed_spec(problem), shape, Lengths::equal, problem.row_alignment)) != dims_of(problem)) {
      warn(fmt::format("{} ({}) stays untuned: the tuner cannot make up tensors with such strides",
                       problem.definition->name(), dims_of(problem)));
      continue;
    }
    jobs.push_back({{problem, {sizes}}, shape, own});
  }
  return jobs;
}

std::string Job::label() const {
  const Layout layout = problem().modes().kv_layout;
  return fmt::format("{} {}{}", problem().definition->name(), file.empty() ? shape.text() : file,
                     layout == Layout::dense ? "" : fmt::format(" ({})", name_of(layout)));
}

std::string Job::inputs() const {
  std::string text = Shape{shape.batch, shape.q_len, shape.kv_len}.text();
  for (const auto& [name, value] : params) text += fmt::format(" {}={}", name, value);
  return file.empty() ? text : text + " " + std::filesystem::path(file).filename().string();
}

Workload Job::workload() const {
  const Spec spec = typed_spec(problem());
  return file.empty() ? synthesise(spec, shape, params) : load_workload(spec, file, params);
}

Workload Job::ragged_workload() const {
  Shape small = small_shape(problem(), shape);
  for (std::int64_t* length : {&small.q_len, &small.kv_len}) *length = (*length - 1) | 1;
  // Uneven lengths need tensors to hold them, and a kernel that had none to read would be another kernel.
  const bool has_lengths = problem().has("kv_lens") || problem().has("kv_offsets");
  const bool has_spans = problem().has("q_lens") || problem().has("q_offsets");
  return synthesise(typed_spec(problem()), small, params, has_lengths && has_spans ? Lengths::uneven : Lengths::equal);
}

}  // namespace attnjit
