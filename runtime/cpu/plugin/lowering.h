#pragma once

#include <memory>
#include <string_view>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace attnjit::cpu {

/// MLIR text to LLVM IR. Throws MLIR's diagnostics.
std::unique_ptr<llvm::Module> lower_to_llvm(std::string_view source, llvm::LLVMContext& context);

}  // namespace attnjit::cpu
