#include "tuner/data/workload.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/errors.h"
#include "support/memory.h"
#include "tuner/data/safetensors.h"

namespace attnjit {
namespace {

/// Checks that the offsets rise within `limit`, and returns how much lies between each two.
std::vector<double> rooms_between(const HostTensors& inputs, const std::string& name, std::int64_t limit,
                                  std::string_view unit) {
  const HostTensor& offsets = inputs.at(name);
  std::vector<double> rooms;
  for (std::int64_t i = 0; i < offsets.elements(); ++i) {
    const double offset = offsets.get(i);
    if (offset < 0) reject("{}[{}] is negative: {}", name, i, offset);
    if (offset > static_cast<double>(limit)) reject("{}[{}] is {}, beyond the {} {}", name, i, offset, limit, unit);
    if (i == 0) continue;
    if (rooms.emplace_back(offset - offsets.get(i - 1)) < 0)
      reject("{} must not decrease, but goes from {} to {}", name, offsets.get(i - 1), offset);
  }
  return rooms;
}

void check_within(const HostTensors& inputs, const std::string& name, const std::vector<double>& rooms,
                  std::string_view holder) {
  if (!inputs.contains(name)) return;
  for (std::size_t b = 0; b < rooms.size(); ++b) {
    const double length = inputs.at(name).get(static_cast<std::int64_t>(b));
    if (length < 0) reject("{}[{}] is negative: {}", name, b, length);
    if (length > rooms[b]) reject("{}[{}] is {}, beyond {}, which has room for {}", name, b, length, holder, rooms[b]);
  }
}

void check_lengths(const HostTensors& inputs, const Binding& binding) {
  const Problem& problem = binding.problem();
  if (!problem.has_queries()) return;
  const Sizes sizes = binding.sizes();
  const auto each = [&](std::int64_t room) {
    return std::vector(static_cast<std::size_t>(sizes.batch), static_cast<double>(room));
  };
  if (problem.has("q_offsets")) {
    check_within(inputs, "q_lens", rooms_between(inputs, "q_offsets", sizes.query_tokens, "tokens of 'q'"),
                 "its share of 'q'");
  } else if (problem.has("q_lens")) {
    check_within(inputs, "q_lens", each(sizes.query_tokens), "'q'");
  }
  std::vector<double> rooms;
  if (problem.has("kv_offsets")) {
    rooms = rooms_between(inputs, "kv_offsets", sizes.kv_len, "tokens of the cache");
  } else if (problem.has("page_offsets")) {
    rooms = rooms_between(inputs, "page_offsets", binding.symbols[Symbol::table], "entries of 'page_table'");
    for (double& room : rooms) room *= problem.geometry.page_size;
  } else if (problem.has("kv_lens")) {
    rooms = each(problem.modes().kv_layout == Layout::ring ? int32_max : sizes.kv_len);
  }
  check_within(inputs, "kv_lens", rooms, problem.has("page_table") ? "its pages of the cache" : "the cache");
}

/// The largest `kv_len` of a launch. The lengths have yet to be checked.
std::int64_t longest_sequence(const HostBinding& host) {
  const Problem& problem = host.problem();
  const Sizes sizes = host.binding().sizes();
  if (!problem.has("kv_lens") && !problem.has("kv_offsets")) return sizes.kv_len;
  std::int64_t longest = 0;
  for (std::int64_t b = 0; b < sizes.batch; ++b) {
    longest =
        std::max(longest, problem.has("kv_lens") ? host.index("kv_lens", {b})
                                                 : host.index("kv_offsets", {b + 1}) - host.index("kv_offsets", {b}));
  }
  return problem.modes().kv_layout == Layout::ring ? longest : std::min(longest, sizes.kv_len);
}

/// The inputs and the outputs together.
double bytes_needed(const Binding& binding) {
  double bytes = 0;
  for (int index = 0; const Operand& operand : binding.problem().operands) {
    const TensorView* view = binding.view(index++);
    if (view != nullptr) bytes += bytes_of(view->dtype, view->shape) * (operand.use == Operand::Use::updated ? 2 : 1);
    if (binding.problem().usually_gives(operand)) bytes += bytes_of(operand.dtype, binding.shape_for(operand));
  }
  return bytes;
}

void check_outlines(const Spec& spec, const std::string& file, const TensorOutlines& outlines, const Params& params) {
  // Binding takes quadratic time, and its errors list every name: neither suits a model's checkpoint.
  constexpr std::size_t most_undeclared = 64;
  if (outlines.size() > spec.definition()->tensors.size() + most_undeclared)
    reject("'{}' holds {} tensors, far more than the spec has use for", file, outlines.size());
  Tensors tensors;
  for (const auto& [name, view] : outlines) tensors.set(name, view);
  const HostBinding host(spec, tensors, params);
  for (const Operand& operand : host.problem().operands) {
    if (operand.use == Operand::Use::output && outlines.contains(operand.name))
      reject("'{}' holds a tensor '{}', which is an output and not an input", file, operand.name);
  }
}

}  // namespace

HostTensors Workload::make_outputs() const {
  const HostBinding host(*this);
  require_memory(bytes_needed(host.binding()), "the inputs and outputs");
  HostTensors outputs;
  for (const Operand& operand : host.problem().operands) {
    if (host.problem().usually_gives(operand))
      outputs.emplace(operand.name, HostTensor(operand.dtype, host.binding().shape_for(operand)));
    if (operand.use == Operand::Use::updated) outputs.emplace(operand.name, inputs.at(operand.name).clone());
  }
  return outputs;
}

Workload Workload::forward() const {
  Overrides overrides = spec.definition()->overrides;
  overrides["kind"] = "attention";
  Workload result{Spec::parse(spec.definition()->sources.front().text, overrides, spec.name()), inputs, params};
  for (const char* name : {"out", "lse", "grad_out", "grad_lse"}) result.inputs.erase(name);
  return result;
}

Workload load_workload(const Spec& spec, const std::filesystem::path& file, const Params& params) {
  const auto approve = [&](const TensorOutlines& outlines) { check_outlines(spec, file, outlines, params); };
  Workload workload{spec, load_safetensors(file, approve), params};
  check_lengths(workload.inputs, HostBinding(workload).binding());
  return workload;
}

HostBinding::HostBinding(const Spec& spec, const Tensors& tensors, const Params& params)
    : tensors_(tensors),
      problem_(spec.definition(), tensors, 1),
      binding_(problem_, tensors_, Binding::Outputs::may_be_absent) {
  binding_.bind_params(params);
}

HostBinding::HostBinding(const Workload& workload)
    : HostBinding(workload.spec, views_of(workload.inputs), workload.params) {
  owned_ = workload.inputs;
  if (problem_.modes().pass == Pass::weights) binding_.symbols[Symbol::keys] = longest_sequence(*this);
}

Variables HostBinding::dims() const { return dim_variables(problem_.geometry); }

std::int64_t HostBinding::index(std::string_view name, const Dims& position) const {
  return static_cast<std::int64_t>(
      std::clamp<double>(element(problem_.index_of(name), position), int32_min, int32_max));
}

std::int64_t HostBinding::extent(int tensor, int axis) const {
  return binding_.view(tensor)->shape[static_cast<std::size_t>(axis)];
}

double HostBinding::element(int tensor, std::span<const std::int64_t> indices) const {
  const TensorView& view = *binding_.view(tensor);
  return read_element(view.dtype, address_of(view, indices));
}

Variables dim_variables(const Geometry& geometry) {
  Variables variables;
  for (int dim = 0; dim <= static_cast<int>(Var::block); ++dim)
    variables.set(static_cast<Var>(dim), geometry[static_cast<Var>(dim)]);
  return variables;
}

}  // namespace attnjit
