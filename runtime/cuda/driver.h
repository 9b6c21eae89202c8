#pragma once

#include <array>
#include <cstdint>

#include "runtime/driver/context.h"

namespace attnjit::cuda {

/// What the back end uses of the Driver API, beyond what HIP has too.
class Driver final : public GpuDriver {
 public:
  enum Attribute : int {  // NOLINT(performance-enum-size): the driver's own values and width.
    multiprocessor_count = 16,
    l2_cache_bytes = 38,
    compute_capability_major = 75,
    compute_capability_minor = 76,
    most_shared_bytes_per_block = 97,
  };
  static constexpr int most_dynamic_shared_bytes = 8;  ///< An attribute of a function.

  struct LaunchAttribute {
    int id;
    alignas(8) std::array<int, 16> value;
  };
  static constexpr int cluster_dimension = 4;
  static constexpr int programmatic_stream_serialization = 6;

  struct Launch {
    std::array<unsigned, 3> grid, block;
    unsigned shared_bytes;
    Handle stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
  };

  struct alignas(128) EncodedMap {
    std::array<std::uint64_t, 16> words;
  };
  // NOLINTNEXTLINE(performance-enum-size): the driver's own values and width.
  enum class MapType : int { u8, u16, u32, i32, u64, i64, f16, f32, f64, bf16 };
  static constexpr int no_interleave = 0;
  static constexpr int swizzle_128_bytes = 3;
  static constexpr int promote_128_bytes = 2;
  static constexpr int fill_with_zeros = 0;

  /// Loads and initialises the driver on first use.
  static const Driver& get();

  Function<int*, int> device{*this, "cuDeviceGet"};
  Function<char*, int, int> device_name{*this, "cuDeviceGetName"};
  Function<int*, Attribute, int> device_attribute{*this, "cuDeviceGetAttribute"};
  Function<Handle*, int> retain_primary_context{*this, "cuDevicePrimaryCtxRetain"};
  Function<int> release_primary_context{*this, "cuDevicePrimaryCtxRelease_v2"};
  Function<Handle*> current_context{*this, "cuCtxGetCurrent"};
  Function<Handle> push_context{*this, "cuCtxPushCurrent_v2"};
  Function<Handle*> pop_context{*this, "cuCtxPopCurrent_v2"};
  Function<Handle, int, int> set_function_attribute{*this, "cuFuncSetAttribute"};
  Function<const Launch*, Handle, const void**, void**> launch{*this, "cuLaunchKernelEx"};
  Function<EncodedMap*, MapType, std::uint32_t, Address, const std::uint64_t*, const std::uint64_t*,
           const std::uint32_t*, const std::uint32_t*, int, int, int, int>
      encode_map{*this, "cuTensorMapEncodeTiled"};

 private:
  Driver();
  ErrorText describe(int status) const override;
};

/// A device's primary context: the one that the CUDA runtime, and so the caller's framework, uses too.
class PrimaryContext final : public DeviceContext {
 public:
  explicit PrimaryContext(int device);
  ~PrimaryContext() override;

 private:
  int enter() const override;
  void leave(int has_pushed) const override;

  const Driver& cuda_ = Driver::get();
  int device_;
  Driver::Handle handle_ = nullptr;
};

}  // namespace attnjit::cuda
