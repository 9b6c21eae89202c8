#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "runtime/driver/context.h"

namespace attnjit::hip {

/// What the back end uses of the HIP runtime, beyond what CUDA has too.
class Runtime final : public GpuDriver {
 public:
  /// `hipDeviceProp_tR0600`, whose layout its name fixes.
  struct alignas(8) Properties {
    std::array<char, 256> name;
    std::array<std::byte, 40> before_shared_bytes;
    std::size_t shared_bytes;
    std::array<std::byte, 84> before_multiprocessors;
    int multiprocessors;
    std::array<std::byte, 768> before_architecture;
    std::array<char, 256> architecture;  ///< With its features, as in "gfx942:sramecc+:xnack-".
    std::array<std::byte, 56> rest;
  };

  /// Loads and initialises the runtime on first use.
  static const Runtime& get();

  Function<int*> current_device{*this, "hipGetDevice"};
  Function<int> set_device{*this, "hipSetDevice"};
  Function<Properties*, int> properties{*this, "hipGetDevicePropertiesR0600"};
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, const void**, void**>
      launch{*this, "hipModuleLaunchKernel"};

 private:
  Runtime();
  ErrorText describe(int status) const override;
  void clear_error() const override { take_last_error_(); }

  int (*take_last_error_)() = library().function<int()>("hipGetLastError");
};

class Context final : public DeviceContext {
 public:
  /// Fails in a process that holds a second HIP runtime, whose streams would not be ours.
  explicit Context(int ordinal);

 private:
  int enter() const override;
  void leave(int earlier) const override;

  const Runtime& hip_ = Runtime::get();
  int ordinal_;
};

/// The paths at which ROCm's library `name` may be, at each of the `versions` and then without one: in `first_folder`
/// if that is given, in the folders of $ATTNJIT_ROCM_PATH, on the library path, and in $ROCM_PATH.
std::vector<std::string> rocm_paths(std::string_view name, std::initializer_list<int> versions,
                                    const std::filesystem::path& first_folder = {});

}  // namespace attnjit::hip
