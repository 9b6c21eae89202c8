#pragma once

#include "runtime/driver/driver.h"

namespace attnjit {

/// While it lives, this thread may allocate, free, load and unload without spoiling a graph that the host is capturing.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const GpuDriver& driver) : driver_(driver) { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange(); }

 private:
  void exchange() { driver_.exchange_capture_mode.attempt(&other_mode_); }

  const GpuDriver& driver_;
  int other_mode_ = GpuDriver::relaxed_capture;
};

/// One device, as the caller's framework uses it too. A driver's calls go to the one that is current on their thread.
class DeviceContext {
 public:
  /// Makes the device current on this thread for as long as it lives, and then restores the caller's.
  class Entered {
   public:
    explicit Entered(const DeviceContext& context) : context_(context), earlier_(context.enter()) {}
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
    ~Entered() { context_.leave(earlier_); }

   private:
    const DeviceContext& context_;
    int earlier_;
  };

  explicit DeviceContext(const GpuDriver& driver) : driver_(driver) {}
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  virtual ~DeviceContext() = default;

  const GpuDriver& driver() const { return driver_; }

  /// For a destructor: frees something of this device, and does nothing if the device is lost.
  template <class Resource>
  void release(const GpuDriver::Function<Resource>& destroy, Resource resource) const {
    try {
      const Entered entered(*this);
      const RelaxedCapture relaxed(driver_);  // A garbage collector may call this at any time.
      destroy.attempt(resource);
    } catch (const Error&) {
      return;
    }
  }

 private:
  /// Returns what `leave` needs to know of the caller's.
  virtual int enter() const = 0;
  virtual void leave(int earlier) const = 0;

  const GpuDriver& driver_;
};

}  // namespace attnjit
