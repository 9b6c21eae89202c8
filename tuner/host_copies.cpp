#include "tuner/host_copies.h"

#include <cstring>

#include "runtime/device_state.h"
#include "support/elements.h"
#include "support/errors.h"
#include "support/memory.h"
#include "support/views.h"
#include "tuner/reference/reference.h"

namespace attnjit {
namespace {

/// With the same strides, so a broadcast tensor stays small. A download goes into `owned`.
TensorView on_host(const Device& device, const std::string& name, TensorView view, std::vector<HostTensor>& owned) {
  if (has_no_elements(view.shape)) return view;
  if (view.data == nullptr) reject("the tensor '{}' has no data", name);
  if (device.state()->backend->uses_host_memory()) return view;
  const auto [begin, end] = bytes_reached(view);
  require_memory(end - begin, fmt::format("the elements of '{}'", name));
  const HostTensor& copy = owned.emplace_back(DType::u8, Dims{static_cast<std::int64_t>(end - begin)});
  const auto first = static_cast<std::int64_t>(begin);
  device.download(copy.bytes().data(), static_cast<std::byte*>(view.data) + first, copy.bytes().size());
  view.data = copy.bytes().data();
  view.byte_offset = static_cast<std::size_t>(static_cast<std::int64_t>(view.byte_offset) - first);
  return view;
}

HostTensor gather(const TensorView& view) {
  HostTensor packed(view.dtype, view.shape);
  if (has_no_elements(view.shape)) return packed;
  const std::size_t rank = view.shape.size();
  const std::int64_t run = rank > 0 && view.stride(rank - 1) == 1 ? view.shape[rank - 1] : 1;
  const std::size_t element = size_of(view.dtype);
  for (std::int64_t index = 0; index < packed.elements(); index += run) {
    std::memcpy(&packed.bytes()[static_cast<std::size_t>(index) * element],
                address_of(view, unravel(index, view.shape)), static_cast<std::size_t>(run) * element);
  }
  return packed;
}

bool is_read(const Problem& problem, std::string_view name) {
  return problem.operand(name).use != Operand::Use::output;
}

}  // namespace

HostTensors copy_inputs(const Device& device, const Problem& problem, const Tensors& tensors) {
  double bytes = 0;
  for (const auto& [name, view] : tensors) bytes += is_read(problem, name) ? bytes_of(view.dtype, view.shape) : 0;
  require_memory(bytes, "copies of the inputs");
  HostTensors copies;
  for (const auto& [name, view] : tensors) {
    std::vector<HostTensor> downloaded;
    if (is_read(problem, name)) copies.emplace(name, gather(on_host(device, name, view, downloaded)));
  }
  return copies;
}

HostCall::HostCall(const Device& device, const Spec& spec, const Tensors& tensors, const Params& params)
    : workload{spec, {}, params} {
  const Problem problem(spec.definition(), tensors, 1);
  double bytes = 0;
  for (const auto& [name, view] : tensors)
    bytes += bytes_of(view.dtype, view.shape) * (problem.operand(name).use == Operand::Use::updated ? 2 : 1);
  require_memory(bytes, "copies of the inputs and outputs");
  workload.inputs = copy_inputs(device, problem, tensors);
  for (const auto& [name, view] : tensors) {
    if (!is_read(problem, name)) outputs.emplace(name, HostTensor(view.dtype, view.shape));
    if (problem.operand(name).use == Operand::Use::updated) outputs.emplace(name, workload.inputs.at(name).clone());
  }
}

HostBinding HostCall::bind() const {
  HostTensors all = workload.inputs;
  all.insert(outputs.begin(), outputs.end());  // The width of `weights` is the caller's choice.
  return {workload.spec, views_of(all), workload.params};
}

void HostCall::run_reference() const { attnjit::run_reference(bind(), outputs); }

MaskInputs::MaskInputs(const Device& device, const Problem& problem, const Tensors& tensors) {
  for (const auto& [name, view] : tensors) {
    if (!is_read(problem, name)) continue;
    const bool is_declared = problem.index_of(name) < std::ssize(problem.definition->tensors);
    views.set(name, is_declared || !problem.operand(name).has_rows() ? on_host(device, name, view, owned)
                                                                     : TensorView{nullptr, view.dtype, view.shape});
  }
}

}  // namespace attnjit
