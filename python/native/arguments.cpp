#include "python/native/arguments.h"

#include <algorithm>

#include <nanobind/stl/string_view.h>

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

}  // namespace

Arguments::Arguments(const PlanCache& plans, const ArrayDevice& device, const nb::dict& given, nb::handle expose,
                     std::uintptr_t stream)
    : device_(device), expose_(expose), stream_(stream) {
  for (const auto& [name, value] : given) add(plans, nb::cast<std::string_view>(name), value);
}

void Arguments::add(const PlanCache& plans, std::string_view name, nb::handle value) {
  if (value.is_none()) return;
  const bool is_param = std::ranges::count(plans.spec().definition()->params, name, &ParamDeclaration::name) != 0;
  const auto operand = std::ranges::find(plans.operands(), name, &Operand::name);
  const bool is_operand = operand != plans.operands().end();
  if (is_param || (!is_operand && (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())))) {
    if (!nb::try_cast(value, params[std::string(name)]))
      reject("the param '{}' must be a number, but is a {}", name, type_name_of(value));
  } else {
    tensors.set(name, hold(name, value, is_operand && operand->use != Operand::Use::input));
  }
}

nb::object Arguments::expose(std::string_view name, nb::handle value) const {
  if (expose_.is_none()) return nb::borrow(value);
  try {
    return expose_(value, stream_);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reject("'{}' must be an array that DLPack can share, but this {} is not: {}", name, type_name_of(value),
           nb::str(error.value()).c_str());
  }
}

TensorView Arguments::hold(std::string_view name, nb::handle value, bool is_written) {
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

nb::object new_array(nb::handle allocate, const Dims& shape, DType dtype) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return allocate(extents, name_of(dtype));
}

}  // namespace attnjit::python
