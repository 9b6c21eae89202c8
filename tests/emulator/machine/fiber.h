#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace attnjit::emulator {

/// A stack of its own, on which `body` is called again and again. No exception may leave the body.
class Fiber {
 public:
  explicit Fiber(void (*body)());

  /// Abandons whatever the fiber was doing, so that it next starts its body afresh.
  void reset() { is_fresh_ = true; }
  /// Runs the fiber until it calls `yield`.
  void resume();
  /// From within the fiber.
  void yield();
  bool has_on_stack(std::uintptr_t address) const;

 private:
  using Registers = std::array<void*, 5>;

  static void start();

  void (*body_)();
  std::shared_ptr<void> stack_;
  Registers own_{}, caller_{};
  bool is_fresh_ = true;
};

}  // namespace attnjit::emulator
