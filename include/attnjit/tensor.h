#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace attnjit {

/// Element types. q8_0 and q4_0 caches are passed as `u8`.
enum class DType : std::uint8_t { boolean, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, e4m3, e5m2 };

std::string_view name_of(DType dtype);
std::size_t size_of(DType dtype);

/// A shape or strides, held inline so that building a view never allocates.
class Dims {
 public:
  static constexpr std::size_t max_rank = 8;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values);

  /// Throws beyond `max_rank`.
  void push_back(std::int64_t value);
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

/// Memory that belongs to the caller.
struct TensorView {
  void* data = nullptr;  ///< The device's native handle: a host or device pointer.
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};  ///< In elements; zero and negative strides work. Empty means row-major.
  std::size_t byte_offset = 0;

  std::int64_t stride(std::size_t axis) const;
};

/// Views by the names that the language gives them: `q`, `k`, `kv_lens`, `out`, a spec's own tensors.
class Tensors {
 public:
  using Entry = std::pair<std::string, TensorView>;

  Tensors() = default;
  Tensors(std::initializer_list<Entry> entries);

  /// Adds a view, or replaces the one of that name.
  void set(std::string_view name, const TensorView& view);
  /// Null if there is no such view.
  const TensorView* find(std::string_view name) const;
  std::size_t size() const { return entries_.size(); }
  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace attnjit
