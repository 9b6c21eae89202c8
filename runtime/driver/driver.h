#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "attnjit/error.h"
#include "support/shared_library.h"

namespace attnjit {

/// The calls that CUDA's Driver API and HIP share but for their names. They are declared here, so that building needs
/// neither toolkit.
class GpuDriver {
 public:
  using Handle = void*;
  using Address = std::uint64_t;
  enum class Vendor : std::uint8_t { nvidia, amd };

  /// An entry point that throws if it fails.
  template <class... Args>
  class Function {
   public:
    Function(const GpuDriver& driver, const char* name)
        : driver_(&driver), name_(name), entry_(driver.library_.function<int(Args...)>(name)) {}
    Function(const GpuDriver& driver, const char* cuda_name, const char* hip_name)
        : Function(driver, driver.vendor_ == Vendor::nvidia ? cuda_name : hip_name) {}

    void operator()(Args... args) const {
      if (const int status = call(args...); status != 0) driver_->raise(name_, status);
    }
    /// For destructors, where a failure leaves nothing to be done.
    bool attempt(Args... args) const { return call(args...) == 0; }

   private:
    int call(Args... args) const {
      const int status = entry_(args...);
      if (status != 0) driver_->clear_error();
      return status;
    }

    const GpuDriver* driver_;
    const char* name_;
    int (*entry_)(Args...);
  };

  static constexpr unsigned non_blocking_stream = 1;
  static constexpr int relaxed_capture = 2;

  GpuDriver(const GpuDriver&) = delete;
  GpuDriver& operator=(const GpuDriver&) = delete;
  virtual ~GpuDriver() = default;

  const SharedLibrary& library() const { return library_; }
  int version() const;
  int count_devices() const;
  /// Rejects an ordinal beyond the last.
  void require_device(int ordinal) const;

 protected:
  struct ErrorText {
    const char *name, *description;  ///< Either may be null.
  };

  GpuDriver(Vendor vendor, SharedLibrary library) : vendor_(vendor), library_(std::move(library)) {}

 private:
  virtual ErrorText describe(int status) const = 0;
  /// Keeps a failure from being taken for one of the caller's.
  virtual void clear_error() const {}
  [[noreturn]] void raise(const char* function, int status) const;

  Vendor vendor_;
  SharedLibrary library_;
  Function<int*> version_{*this, "cuDriverGetVersion", "hipDriverGetVersion"};
  Function<int*> device_count_{*this, "cuDeviceGetCount", "hipGetDeviceCount"};

 public:
  Function<unsigned> init{*this, "cuInit", "hipInit"};
  Function<> synchronize{*this, "cuCtxSynchronize", "hipDeviceSynchronize"};
  Function<Handle*, const void*> load_module{*this, "cuModuleLoadData", "hipModuleLoadData"};
  Function<Handle> unload_module{*this, "cuModuleUnload", "hipModuleUnload"};
  Function<Handle*, Handle, const char*> find_function{*this, "cuModuleGetFunction", "hipModuleGetFunction"};
  Function<Address*, std::size_t> allocate{*this, "cuMemAlloc_v2", "hipMalloc"};
  Function<Address> free{*this, "cuMemFree_v2", "hipFree"};
  Function<Address, const void*, std::size_t> upload{*this, "cuMemcpyHtoD_v2", "hipMemcpyHtoD"};
  Function<void*, Address, std::size_t> download{*this, "cuMemcpyDtoH_v2", "hipMemcpyDtoH"};
  Function<Address, unsigned char, std::size_t, Handle> fill{*this, "cuMemsetD8Async", "hipMemsetD8Async"};
  Function<Address, unsigned, std::size_t, Handle> fill_words{*this, "cuMemsetD32Async", "hipMemsetD32Async"};
  Function<Address, const void*, std::size_t, Handle> start_upload{*this, "cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"};
  Function<void*, Address, std::size_t, Handle> start_download{*this, "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"};
  Function<Handle*, unsigned> create_stream{*this, "cuStreamCreate", "hipStreamCreateWithFlags"};
  Function<Handle> destroy_stream{*this, "cuStreamDestroy_v2", "hipStreamDestroy"};
  Function<Handle> await_stream{*this, "cuStreamSynchronize", "hipStreamSynchronize"};
  Function<Handle, int*> capture_status{*this, "cuStreamIsCapturing", "hipStreamIsCapturing"};
  Function<int*> exchange_capture_mode{*this, "cuThreadExchangeStreamCaptureMode",
                                       "hipThreadExchangeStreamCaptureMode"};
  Function<Handle*, unsigned> create_event{*this, "cuEventCreate", "hipEventCreateWithFlags"};
  Function<Handle> destroy_event{*this, "cuEventDestroy_v2", "hipEventDestroy"};
  Function<Handle, Handle> record_event{*this, "cuEventRecord", "hipEventRecord"};
  Function<Handle> await_event{*this, "cuEventSynchronize", "hipEventSynchronize"};
  Function<float*, Handle, Handle> elapsed_ms{*this, "cuEventElapsedTime", "hipEventElapsedTime"};
};

inline GpuDriver::Address address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Zero where the driver is absent or does not work.
template <class Driver>
int count_devices() {
  try {
    return Driver::get().count_devices();
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace attnjit
