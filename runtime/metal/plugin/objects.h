#pragma once

#include <string>

#include <Foundation/Foundation.hpp>
#include <Metal/Metal.hpp>

namespace attnjit::metal {

/// Metal autoreleases what it returns, and a caller's thread may have no pool.
inline NS::SharedPtr<NS::AutoreleasePool> make_pool() { return NS::TransferPtr(NS::AutoreleasePool::alloc()->init()); }

inline NS::String* to_string(const std::string& text) {
  return NS::String::string(text.c_str(), NS::UTF8StringEncoding);
}

inline std::string text_of(const NS::Error* error) {
  return error == nullptr ? "Metal gives no reason" : error->localizedDescription()->utf8String();
}

}  // namespace attnjit::metal
