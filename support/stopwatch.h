#pragma once

#include <chrono>

namespace attnjit {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

  static double milliseconds_of(const auto& work) {
    const Stopwatch watch;
    work();
    return watch.seconds() * 1e3;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace attnjit
