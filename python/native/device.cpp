#include "python/native/device.h"

#include <bit>

#include "python/native/openmp_pool.h"
#include "runtime/device_state.h"

namespace attnjit::python {

namespace nb = nanobind;

ArrayDevice::ArrayDevice(const std::string& id, int threads, std::uintptr_t gomp_parallel, bool deterministic)
    : device_(Device::open(id, {.threads = threads,
                                .parallel_for = gomp_parallel != 0 ? openmp_pool(gomp_parallel, threads) : nullptr,
                                .deterministic = deterministic})),
      memory_(device_.info().id) {}

TensorView ArrayDevice::view(std::string_view name, const nb::ndarray<nb::ro>& array) const {
  return memory_.view(name, {.data = array.data_handle(),
                             .device = {std::bit_cast<DLDeviceType>(array.device_type()), array.device_id()},
                             .ndim = static_cast<int>(array.ndim()),
                             .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
                             .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                             .strides = const_cast<std::int64_t*>(array.stride_ptr()),
                             .byte_offset = array.byte_offset()});
}

nb::ndarray<nb::array_api> ArrayDevice::empty(const std::vector<std::size_t>& shape, const std::string& dtype) const {
  const DLDataType type = dlpack_type_of(dtype_named(dtype));
  std::size_t bytes = type.bits / 8;
  for (const std::size_t extent : shape) bytes *= extent;
  auto* const buffer = new Buffer(device_.allocate(bytes));
  const nb::capsule owner(buffer, [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
  const DLDevice place = memory_.place();
  const nb::dlpack::dtype element{type.code, type.bits, type.lanes};
  return {buffer->get(), shape.size(), shape.data(), owner, nullptr, element, place.device_type, place.device_id};
}

void ArrayDevice::synchronize() const {
  std::byte ignored{};
  device_.download(&ignored, device_.state()->zeros.get(), 1);
}

bool ArrayDevice::is_capturing(void* stream) const { return device_.state()->usable_backend().is_capturing(stream); }

}  // namespace attnjit::python
