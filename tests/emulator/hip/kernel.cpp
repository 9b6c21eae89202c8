#include "tests/emulator/hip/kernel.h"

#include <bit>
#include <cmath>
#include <cstring>

#include <elf.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>

#include "tests/emulator/hip/translation.h"
#include "tests/emulator/machine/fault.h"

namespace attnjit::hip_emulator {
namespace {

using emulator::Fault;
namespace orc = llvm::orc;

template <class T>
T checked(llvm::Expected<T> result) {
  if (!result) throw Fault(toString(result.takeError()));
  return std::move(*result);
}

/// HIP passes no length. A code object ends with its section headers, and bitcode is a magic number and then blocks,
/// each of which starts with its own.
llvm::StringRef find_ir(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) == 0) {
    const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
    image += header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize;
  }
  if (std::strncmp(image, "BC\xc0\xde", 4) != 0) return image;
  constexpr int enter_block = 1;
  std::size_t length = 4;
  while ((image[length] & 3) == enter_block) length += 8 + 4 * llvm::support::endian::read32le(image + length + 4);
  return {image, length};
}

/// What LLVM calls to round to bfloat, which an older libgcc lacks. The result is the low half of a float's register.
float round_to_bfloat(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::bit_cast<float>(std::isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

std::unique_ptr<orc::LLJIT> make_jit() {
  [[maybe_unused]] static const bool is_ready =
      !llvm::InitializeNativeTarget() && !llvm::InitializeNativeTargetAsmPrinter();
  auto machine = checked(orc::JITTargetMachineBuilder::detectHost());
  // Optimising costs more than it saves.
  machine.setCodeGenOptLevel(llvm::CodeGenOptLevel::None);
  auto jit = checked(orc::LLJITBuilder().setJITTargetMachineBuilder(std::move(machine)).create());
  cantFail(jit->getMainJITDylib().define(orc::absoluteSymbols(
      {{jit->mangleAndIntern("__truncsfbf2"), orc::ExecutorSymbolDef::fromPtr(round_to_bfloat)}})));
  return jit;
}

}  // namespace

Kernel load_kernel(const char* image) {
  auto context = std::make_unique<llvm::LLVMContext>();
  llvm::SMDiagnostic problem;
  auto module = llvm::parseIR({find_ir(image), "kernel"}, problem, *context);
  if (!module) throw Fault("the emulator runs only LLVM IR: " + problem.getMessage().str());
  std::shared_ptr<orc::LLJIT> jit = make_jit();
  Kernel kernel = translate(*module, jit->getDataLayout(), jit->getTargetTriple());
  if (auto error = jit->addIRModule({std::move(module), std::move(context)})) throw Fault(toString(std::move(error)));
  kernel.entry = checked(jit->lookup(entry_name)).toPtr<void(const void*)>();
  for (Kernel::Variable& variable : kernel.variables) variable.address = checked(jit->lookup(variable.name)).getValue();
  kernel.code = std::move(jit);
  return kernel;
}

}  // namespace attnjit::hip_emulator
