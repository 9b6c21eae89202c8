#include "runtime/webgpu/api.h"

#include "support/errors.h"
#include "support/text.h"

namespace attnjit::webgpu {
namespace {

constexpr std::uint32_t supported_major = 27;

SharedLibrary load_library() {
  const auto given = environment("ATTNJIT_WGPU");
  SharedLibrary loaded(
      "wgpu-native (ATTNJIT_WGPU may give its path)",
      given ? std::vector{*given} : std::vector<std::string>{"libwgpu_native.so", "libwgpu_native.dylib"});
  // Its structs change between major versions. A build that is not an official release says 0.
  const std::uint32_t major = loaded.function<decltype(wgpuGetVersion)>("wgpuGetVersion")() >> 24;
  if (major != 0 && major != supported_major)
    fail("the WebGPU back end needs wgpu-native {}, but found {}", supported_major, major);
  return loaded;
}

}  // namespace

const SharedLibrary& library() {
  // Never destroyed: a host's static objects may hold buffers until it exits.
  static const SharedLibrary* const loaded = new SharedLibrary(load_library());
  return *loaded;
}

}  // namespace attnjit::webgpu
