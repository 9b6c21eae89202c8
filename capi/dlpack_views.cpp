#include "capi/dlpack_views.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "support/errors.h"

namespace attnjit {
namespace {

// Debian's and Ubuntu's dlpack.h predate several of these numbers.
constexpr std::uint8_t bool_code = 6, e4m3_code = 10, e5m2_code = 12;
constexpr int host = 1, cuda = 2, cuda_pinned = 3, metal = 8, rocm = 10, rocm_pinned = 11, cuda_managed = 13,
              webgpu = 15;

struct TypeCode {
  DType dtype;
  std::uint8_t code;
};

constexpr auto type_codes = std::to_array<TypeCode>({{DType::f32, kDLFloat},
                                                     {DType::f16, kDLFloat},
                                                     {DType::bf16, kDLBfloat},
                                                     {DType::i32, kDLInt},
                                                     {DType::i64, kDLInt},
                                                     {DType::i16, kDLInt},
                                                     {DType::i8, kDLInt},
                                                     {DType::u8, kDLUInt},
                                                     {DType::u16, kDLUInt},
                                                     {DType::u32, kDLUInt},
                                                     {DType::u64, kDLUInt},
                                                     {DType::boolean, bool_code},
                                                     {DType::e4m3, e4m3_code},
                                                     {DType::e5m2, e5m2_code}});

DType dtype_of(std::string_view name, const DLDataType& type) {
  for (const auto& [dtype, code] : type_codes) {
    if (code == type.code && 8 * size_of(dtype) == type.bits && type.lanes == 1) return dtype;
  }
  if (type.code == kDLFloat && type.bits == 64) reject("the tensor '{}' is f64; convert it to f32", name);
  reject("the tensor '{}' has a type that attnjit lacks: DLPack code {}, {} bits, {} lanes", name, type.code, type.bits,
         type.lanes);
}

/// A caller's newer DLPack may hold a value that is outside this build's enum.
int type_of(const DLDevice& place) {
  int type = 0;
  std::memcpy(&type, &place.device_type, sizeof type);
  return type;
}

std::string describe(const DLDevice& place) {
  if (type_of(place) == host) return "cpu";
  if (type_of(place) == cuda) return fmt::format("cuda:{}", place.device_id);
  if (type_of(place) == rocm) return fmt::format("hip:{}", place.device_id);
  return fmt::format("a device of DLPack type {}", type_of(place));
}

}  // namespace

DlpackDevice::DlpackDevice(std::string device_id) : id_(std::move(device_id)) {
  const std::size_t colon = id_.find(':');
  for (const auto& [kind, type] :
       {std::pair{"cpu", host}, {"cuda", cuda}, {"hip", rocm}, {"metal", metal}, {"webgpu", webgpu}}) {
    if (id_.substr(0, colon) == kind) type_ = type;
  }
  if (colon != std::string::npos) ordinal_ = std::stoi(id_.substr(colon + 1));
}

DLDevice DlpackDevice::place() const { return {std::bit_cast<DLDeviceType>(type_), ordinal_}; }

bool DlpackDevice::reaches(const DLDevice& place) const {
  const int type = type_of(place);
  if (type == cuda_pinned || type == cuda_managed) return type_ == host || type_ == cuda;
  if (type == rocm_pinned) return type_ == host || type_ == rocm;
  return type == type_ && ((type != cuda && type != rocm) || place.device_id == ordinal_);
}

TensorView DlpackDevice::view(std::string_view name, const DLTensor& tensor) const {
  if (!reaches(tensor.device)) reject("the tensor '{}' is on {}, not on {}", name, describe(tensor.device), id_);
  if (tensor.ndim < 0 || static_cast<std::size_t>(tensor.ndim) > Dims::max_rank)
    reject("the tensor '{}' has {} axes; it may have at most {}", name, tensor.ndim, Dims::max_rank);
  if (tensor.ndim > 0 && tensor.shape == nullptr) reject("the tensor '{}' has no shape", name);
  TensorView result{.data = tensor.data, .dtype = dtype_of(name, tensor.dtype), .byte_offset = tensor.byte_offset};
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    result.shape.push_back(tensor.shape[axis]);
    if (tensor.strides != nullptr) result.strides.push_back(tensor.strides[axis]);
  }
  return result;
}

DLDataType dlpack_type_of(DType dtype) {
  return {std::ranges::find(type_codes, dtype, &TypeCode::dtype)->code, static_cast<std::uint8_t>(8 * size_of(dtype)),
          1};
}

DType dtype_named(std::string_view name) {
  for (const TypeCode& entry : type_codes) {
    if (name_of(entry.dtype) == name) return entry.dtype;
  }
  reject("attnjit has no type {}", name);
}

}  // namespace attnjit
