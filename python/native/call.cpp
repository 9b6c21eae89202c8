#include "python/native/call.h"

#include <algorithm>

#include <nanobind/stl/string_view.h>

#include "python/native/saturation.h"
#include "runtime/plan_state.h"
#include "support/errors.h"

namespace attnjit::python {
namespace {

namespace nb = nanobind;

std::string type_name_of(nb::handle value) { return nb::inst_name(value).c_str(); }

/// How every version of DLManagedTensorVersioned begins. Debian's and Ubuntu's dlpack.h predate it.
struct VersionedHeader {
  static constexpr std::uint64_t is_copied = 2;

  std::uint32_t major, minor;
  void* context;
  void* deleter;
  std::uint64_t flags;
};

/// What nanobind does not look at. A capsule that is left unused calls its own deleter.
void check_capsule(std::string_view name, nb::handle exposed, bool is_written) {
  constexpr const char* label = "dltensor_versioned";
  if (PyCapsule_IsValid(exposed.ptr(), label) == 0) return;
  const auto& header = *static_cast<const VersionedHeader*>(PyCapsule_GetPointer(exposed.ptr(), label));
  if (header.major != 1)
    unsupported("the tensor '{}' comes in version {} of DLPack, but attnjit reads version 1", name, header.major);
  if (is_written && (header.flags & VersionedHeader::is_copied) != 0)
    reject("the tensor '{}' is written, but its framework shares only a copy", name);
}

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
  Call(PlanCache& plans, const ArrayDevice& device, nb::handle allocate, nb::handle expose,
       std::optional<std::uintptr_t> stream)
      : plans_(plans), device_(device), allocate_(allocate), expose_(expose), stream_(stream) {}

  void add(std::string_view name, nb::handle value) {
    if (value.is_none()) return;
    const bool is_param = std::ranges::count(plans_.spec().definition()->params, name, &ParamDeclaration::name) != 0;
    const auto operand = std::ranges::find(plans_.operands(), name, &Operand::name);
    const bool is_operand = operand != plans_.operands().end();
    if (is_param || (!is_operand && (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())))) {
      if (!nb::try_cast(value, options_.params[std::string(name)]))
        reject("the param '{}' must be a number, but is a {}", name, type_name_of(value));
    } else {
      tensors_.set(name, hold(name, value, is_operand && operand->use != Operand::Use::input));
    }
  }

  void plan() {
    plan_ = plans_.find(device_.device(), tensors_);
    // Beside planning, a long look costs little.
    if (device_.is_host()) warn_of_saturation(plan_ != nullptr ? 1 << 8 : 1 << 22);
    if (plan_ == nullptr) plan_ = &plans_.create(device_.device(), tensors_, options_.params);
  }

  nb::object output(const std::string& name, const nb::dict& arguments) {
    nb::object array = arguments.get(name.c_str(), nb::none());
    if (!array.is_none()) return array;
    const TensorView wanted = *tensors_.find(name);
    array = allocate(wanted.shape, wanted.dtype);
    tensors_.set(name, hold(name, array, true));
    return array;
  }

  void launch() {
    const std::size_t bytes = plan_->state()->workspace_touched(tensors_);
    if (device_.is_host()) {
      options_.workspace = host_workspace(device_.device(), bytes);
    } else if (bytes > 0) {
      const TensorView scratch = hold("workspace", allocate({static_cast<std::int64_t>(bytes)}, DType::u8), true);
      options_.workspace = static_cast<std::byte*>(scratch.data) + scratch.byte_offset;
    }
    options_.stream = reinterpret_cast<void*>(stream_.value_or(0));
    if (device_.is_capturing(options_.stream)) plans_.keep_for_ever();
    const nb::gil_scoped_release unlocked;
    plan_->launch(tensors_, options_);
    if (!stream_) device_.synchronize();
  }

 private:
  void warn_of_saturation(std::int64_t budget) const {
    for (const TensorDeclaration& declared : plans_.spec().definition()->tensors) {
      const TensorView* tensor = declared.type == Type::integer ? tensors_.find(declared.name) : nullptr;
      if (tensor == nullptr || !saturates(*tensor, budget)) continue;
      const std::string message = fmt::format(
          "attnjit's ints have 32 bits, so entries of '{}' beyond that range saturate, and compare as equal",
          declared.name);
      if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) != 0) throw nb::python_error();
    }
  }

  nb::object allocate(const Dims& shape, DType dtype) const {
    nb::list extents;
    for (const std::int64_t extent : shape) extents.append(extent);
    return allocate_(extents, name_of(dtype));
  }

  nb::object expose(std::string_view name, nb::handle value) const {
    if (expose_.is_none()) return nb::borrow(value);
    try {
      return expose_(value, stream_.value_or(0));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      reject("'{}' must be an array that DLPack can share, but this {} is not: {}", name, type_name_of(value),
             nb::str(error.value()).c_str());
    }
  }

  /// Never converts, since that would copy.
  TensorView hold(std::string_view name, nb::handle value, bool is_written) {
    const nb::object exposed = expose(name, value);
    check_capsule(name, exposed, is_written);
    nb::ndarray<nb::ro>& array = arrays_.emplace_back();
    if (nb::ndarray<> writable; is_written && nb::try_cast(exposed, writable, false)) {
      array = nb::ndarray<nb::ro>(writable);
    } else if (!nb::try_cast(exposed, array, false)) {
      reject("'{}' must be an array that DLPack can share, but this {} is not", name, type_name_of(value));
    } else if (is_written) {
      reject("the tensor '{}' is written, but is read-only", name);
    }
    return device_.view(name, array);
  }

  PlanCache& plans_;
  const ArrayDevice& device_;
  nb::handle allocate_;
  nb::handle expose_;
  std::optional<std::uintptr_t> stream_;
  std::vector<nb::ndarray<nb::ro>> arrays_;  ///< They keep the memory alive while the GIL is released.
  Tensors tensors_;
  LaunchOptions options_;
  const Plan* plan_ = nullptr;
};

}  // namespace

nb::object call(PlanCache& plans, const ArrayDevice& device, const nb::dict& arguments, nb::handle allocate,
                nb::handle expose, std::optional<std::uintptr_t> stream) {
  Call pending(plans, device, allocate, expose, stream);
  for (const auto& [name, value] : arguments) pending.add(nb::cast<std::string_view>(name), value);
  pending.plan();
  nb::list outputs;
  for (const std::string& name : plans.outputs()) outputs.append(pending.output(name, arguments));
  pending.launch();
  if (outputs.size() == 1) return outputs[0];
  return outputs.empty() ? nb::none() : nb::object(nb::tuple(outputs));
}

void prepare(PlanCache& plans, const ArrayDevice& device, const nb::dict& arguments, nb::handle expose,
             std::uintptr_t stream) {
  Call pending(plans, device, nb::none(), expose, stream);
  for (const auto& [name, value] : arguments) pending.add(nb::cast<std::string_view>(name), value);
  pending.plan();
}

}  // namespace attnjit::python
