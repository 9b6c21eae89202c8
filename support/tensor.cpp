#include "attnjit/tensor.h"

#include "support/errors.h"

namespace attnjit {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size;
};

const DTypeFacts& facts_of(DType dtype) {
  static constexpr auto table = std::to_array<DTypeFacts>({{"bool", 1},
                                                           {"u8", 1},
                                                           {"i8", 1},
                                                           {"u16", 2},
                                                           {"i16", 2},
                                                           {"u32", 4},
                                                           {"i32", 4},
                                                           {"u64", 8},
                                                           {"i64", 8},
                                                           {"f16", 2},
                                                           {"bf16", 2},
                                                           {"f32", 4},
                                                           {"e4m3", 1},
                                                           {"e5m2", 1}});
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= table.size()) reject("{} is not a DType", index);
  return table[index];
}

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
std::size_t size_of(DType dtype) { return facts_of(dtype).size; }

Dims::Dims(std::initializer_list<std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Dims::push_back(std::int64_t value) {
  if (size_ == max_rank) reject("a tensor may have at most {} axes", max_rank);
  values_[size_++] = value;
}

std::int64_t TensorView::stride(std::size_t axis) const {
  if (!strides.empty()) return strides[axis];
  std::uint64_t elements = 1;
  for (std::size_t inner = axis + 1; inner < shape.size(); ++inner)
    elements *= static_cast<std::uint64_t>(shape[inner]);
  return static_cast<std::int64_t>(elements);
}

Tensors::Tensors(std::initializer_list<Entry> entries) {
  for (const auto& [name, view] : entries) set(name, view);
}

void Tensors::set(std::string_view name, const TensorView& view) {
  for (Entry& entry : entries_) {
    if (entry.first == name) {
      entry.second = view;
      return;
    }
  }
  entries_.emplace_back(name, view);
}

const TensorView* Tensors::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

}  // namespace attnjit
