#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/shared_library.h"

namespace attnjit {

/// One compilation by NVRTC or hiprtc, whose calls differ only in their `prefix`.
class RtcProgram {
 public:
  RtcProgram(const SharedLibrary& library, std::string_view prefix, const std::string& source, const char* file_name,
             const std::vector<std::string>& options);
  RtcProgram(const RtcProgram&) = delete;
  RtcProgram& operator=(const RtcProgram&) = delete;
  ~RtcProgram() = default;

  bool has_compiled() const { return has_compiled_; }
  std::string log() const;
  /// What `PREFIXGetNAME` gives, such as "CUBIN".
  std::string output(std::string_view name) const;

 private:
  template <class... Args>
  int call(std::string_view name, Args... args) const {
    return library_->function<int(Args...)>((prefix_ + std::string(name)).c_str())(args...);
  }
  template <class... Args>
  void require(std::string_view name, Args... args) const;

  const SharedLibrary* library_;
  std::string prefix_;
  std::unique_ptr<void, std::function<void(void*)>> program_;
  bool has_compiled_;
};

}  // namespace attnjit
