#include "runtime/webgpu/api.h"

#include "support/errors.h"
#include "support/text.h"

namespace attnjit::webgpu {
namespace {

// One byte for each part of a version. The structs' layouts differ outside this range.
constexpr std::uint32_t oldest_version = 0x1b000000;
constexpr std::uint32_t newest_version = 0x1b000400;

SharedLibrary load_library() {
  const auto given = environment("ATTNJIT_WGPU");
  SharedLibrary loaded(
      "wgpu-native (ATTNJIT_WGPU may give its path)",
      given ? std::vector{*given} : std::vector<std::string>{"libwgpu_native.so", "libwgpu_native.dylib"});
  // A build that is not an official release says 0.
  const std::uint32_t version = loaded.function<decltype(wgpuGetVersion)>("wgpuGetVersion")();
  if (version != 0 && (version < oldest_version || version > newest_version)) {
    fail("the WebGPU back end needs wgpu-native 27, up to 27.0.4.0, but found {}.{}.{}.{}", version >> 24,
         version >> 16 & 0xff, version >> 8 & 0xff, version & 0xff);
  }
  return loaded;
}

}  // namespace

const SharedLibrary& library() {
  // Never destroyed: a host's static objects may hold buffers until it exits.
  static const SharedLibrary* const loaded = new SharedLibrary(load_library());
  return *loaded;
}

}  // namespace attnjit::webgpu
