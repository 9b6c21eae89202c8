#include "runtime/driver/rtc.h"

#include "support/errors.h"

namespace attnjit {

template <class... Args>
void RtcProgram::require(std::string_view name, Args... args) const {
  const int status = call(name, args...);
  if (status == 0) return;
  const char* text = library_->function<const char*(int)>((prefix_ + "GetErrorString").c_str())(status);
  fail("{}{} failed: {}", prefix_, name, text != nullptr ? text : "unknown");
}

RtcProgram::RtcProgram(const SharedLibrary& library, std::string_view prefix, const std::string& source,
                       const char* file_name, const std::vector<std::string>& options)
    : library_(&library), prefix_(prefix), program_(nullptr, [this](void* made) { call("DestroyProgram", &made); }) {
  void* program = nullptr;
  const char* const* no_headers = nullptr;
  require("CreateProgram", &program, source.c_str(), file_name, 0, no_headers, no_headers);
  program_.reset(program);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  has_compiled_ = call("CompileProgram", program, static_cast<int>(pointers.size()), pointers.data()) == 0;
}

std::string RtcProgram::log() const {
  std::string text = output("ProgramLog");
  std::erase(text, '\0');
  return text;
}

std::string RtcProgram::output(std::string_view name) const {
  std::size_t size = 0;
  require(fmt::format("Get{}Size", name), program_.get(), &size);
  std::string bytes(size, '\0');
  require(fmt::format("Get{}", name), program_.get(), bytes.data());
  return bytes;
}

}  // namespace attnjit
