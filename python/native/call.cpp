#include "python/native/call.h"

#include "python/native/arguments.h"
#include "python/native/saturation.h"
#include "runtime/plan_state.h"
#include "support/errors.h"

namespace attnjit::python {
namespace {

namespace nb = nanobind;

/// CPU launches block, so a thread's calls can share one workspace.
void* host_workspace(const Device& device, std::size_t bytes) {
  thread_local Buffer buffer;
  thread_local std::size_t capacity = 0;
  if (bytes > capacity) {
    buffer = device.allocate(bytes);
    capacity = bytes;
  }
  return buffer.get();
}

class Call {
 public:
  Call(PlanCache& plans, const ArrayDevice& device, const nb::dict& arguments, nb::handle allocate, nb::handle expose,
       std::optional<std::uintptr_t> stream)
      : plans_(plans),
        device_(device),
        allocate_(allocate),
        stream_(stream),
        arguments_(plans, device, arguments, expose, stream.value_or(0)),
        options_{.params = std::move(arguments_.params)} {}

  void plan() {
    plan_ = plans_.find(device_.device(), arguments_.tensors);
    // Beside planning, a long look costs little.
    if (device_.is_host()) warn_of_saturation(plan_ != nullptr ? 1 << 8 : 1 << 22);
    if (plan_ == nullptr) plan_ = &plans_.create(device_.device(), arguments_.tensors, options_.params);
  }

  nb::object output(const std::string& name, const nb::dict& arguments) {
    nb::object array = arguments.get(name.c_str(), nb::none());
    if (!array.is_none()) return array;
    const TensorView wanted = *arguments_.tensors.find(name);
    array = new_array(allocate_, wanted.shape, wanted.dtype);
    arguments_.tensors.set(name, arguments_.hold(name, array, true));
    return array;
  }

  void launch() {
    const std::size_t bytes = plan_->state()->workspace_touched(arguments_.tensors);
    if (device_.is_host()) {
      options_.workspace = host_workspace(device_.device(), bytes);
    } else if (bytes > 0) {
      const TensorView scratch =
          arguments_.hold("workspace", new_array(allocate_, {static_cast<std::int64_t>(bytes)}, DType::u8), true);
      options_.workspace = static_cast<std::byte*>(scratch.data) + scratch.byte_offset;
    }
    options_.stream = reinterpret_cast<void*>(stream_.value_or(0));
    if (device_.is_capturing(options_.stream)) plans_.keep_for_ever();
    const nb::gil_scoped_release unlocked;
    plan_->launch(arguments_.tensors, options_);
    if (!stream_) device_.synchronize();
  }

 private:
  void warn_of_saturation(std::int64_t budget) const {
    for (const TensorDeclaration& declared : plans_.spec().definition()->tensors) {
      const TensorView* tensor = declared.type == Type::integer ? arguments_.tensors.find(declared.name) : nullptr;
      if (tensor == nullptr || !saturates(*tensor, budget)) continue;
      const std::string message = fmt::format(
          "attnjit's ints have 32 bits, so entries of '{}' beyond that range saturate, and compare as equal",
          declared.name);
      if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) != 0) throw nb::python_error();
    }
  }

  PlanCache& plans_;
  const ArrayDevice& device_;
  nb::handle allocate_;
  std::optional<std::uintptr_t> stream_;
  Arguments arguments_;
  LaunchOptions options_;
  const Plan* plan_ = nullptr;
};

}  // namespace

nb::object call(PlanCache& plans, const ArrayDevice& device, const nb::dict& arguments, nb::handle allocate,
                nb::handle expose, std::optional<std::uintptr_t> stream) {
  Call pending(plans, device, arguments, allocate, expose, stream);
  pending.plan();
  nb::list outputs;
  for (const std::string& name : plans.outputs()) outputs.append(pending.output(name, arguments));
  pending.launch();
  if (outputs.size() == 1) return outputs[0];
  return outputs.empty() ? nb::none() : nb::object(nb::tuple(outputs));
}

void prepare(PlanCache& plans, const ArrayDevice& device, const nb::dict& arguments, nb::handle expose,
             std::uintptr_t stream) {
  Call pending(plans, device, arguments, nb::none(), expose, stream);
  pending.plan();
}

}  // namespace attnjit::python
