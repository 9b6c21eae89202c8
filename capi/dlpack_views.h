#pragma once

#include <string>
#include <string_view>

#include <dlpack/dlpack.h>

#include "attnjit/tensor.h"

namespace attnjit {

/// Where the tensors of one device must lie, in DLPack's terms.
class DlpackDevice {
 public:
  explicit DlpackDevice(std::string device_id);

  const std::string& id() const { return id_; }
  DLDevice place() const;
  /// Throws if the tensor lies elsewhere, or has a type that the language lacks.
  TensorView view(std::string_view name, const DLTensor& tensor) const;

 private:
  bool reaches(const DLDevice& place) const;

  std::string id_;
  int type_ = 0;
  int ordinal_ = 0;
};

DLDataType dlpack_type_of(DType dtype);
/// The inverse of `name_of`.
DType dtype_named(std::string_view name);

}  // namespace attnjit
