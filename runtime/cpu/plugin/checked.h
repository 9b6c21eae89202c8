#pragma once

#include <stdexcept>
#include <utility>

#include <llvm/Support/Error.h>

// LLVM's errors, as exceptions.

namespace attnjit::cpu {

inline void check(llvm::Error error) {
  if (error) throw std::runtime_error(llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::forward<T>(*result);
}

}  // namespace attnjit::cpu
