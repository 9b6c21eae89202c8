#include "runtime/cpu/plugin/linker.h"

#include <atomic>

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/EPCDynamicLibrarySearchGenerator.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include "runtime/cpu/plugin/checked.h"

namespace attnjit::cpu {
namespace {

namespace orc = llvm::orc;

class OrcLinker final : public Linker {
 public:
  OrcLinker()
      : session_(checked(orc::SelfExecutorProcessControl::Create())),
        layer_(session_),
        process_(&session_.createBareJITDylib("process")) {
    process_->addGenerator(checked(orc::EPCDynamicLibrarySearchGenerator::GetForTargetProcess(session_)));
  }

  Linked link(std::string_view object, const std::string& entry) const override {
    // Kernels share their entry points' names, so each gets a library of its own.
    orc::JITDylib& library = session_.createBareJITDylib("kernel" + std::to_string(libraries_++));
    std::shared_ptr<void> owner(
        &library, [this](orc::JITDylib* linked) { llvm::consumeError(session_.removeJITDylib(*linked)); });
    library.addToLinkOrder(*process_);
    check(layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    const std::string symbol = session_.getTargetTriple().isOSBinFormatMachO() ? "_" + entry : entry;
    return {checked(session_.lookup({&library}, symbol)).getAddress().toPtr<Entry>(), std::move(owner)};
  }

 private:
  mutable orc::ExecutionSession session_;
  mutable orc::ObjectLinkingLayer layer_;
  orc::JITDylib* process_;
  mutable std::atomic<std::uint64_t> libraries_ = 0;
};

}  // namespace
}  // namespace attnjit::cpu

const attnjit::cpu::Linker* attnjit_cpu_linker() {
  // Never destroyed: a host's static objects may hold kernels until it exits.
  static const auto* const linker = new attnjit::cpu::OrcLinker;
  return linker;
}
