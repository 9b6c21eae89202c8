#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include <wgpu.h>

#include "support/shared_library.h"

/// A function of wgpu-native, found on first use and typed by its header.
#define WGPU(name)                                                                                         \
  ([] {                                                                                                    \
    static auto* const symbol = ::attnjit::webgpu::library().function<decltype(wgpu##name)>("wgpu" #name); \
    return symbol;                                                                                         \
  }())

namespace attnjit::webgpu {

const SharedLibrary& library();

/// Owns one reference to an object.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

inline WGPUStringView view_of(std::string_view text) { return {text.data(), text.size()}; }

inline std::string text_of(WGPUStringView view) {
  if (view.data == nullptr) return {};
  return view.length == WGPU_STRLEN ? std::string(view.data) : std::string(view.data, view.length);
}

}  // namespace attnjit::webgpu
