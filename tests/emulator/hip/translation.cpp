#include "tests/emulator/hip/translation.h"

#include <fmt/format.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

#include "tests/emulator/hip/instructions.h"
#include "tests/emulator/hip/machine.h"
#include "tests/emulator/machine/block.h"
#include "tests/emulator/machine/fault.h"

namespace attnjit::hip_emulator {
namespace {

using emulator::Fault;
using emulator::Use;
using llvm::dyn_cast;
using llvm::Value;

constexpr unsigned global_space = 1, shared_space = 3, constant_space = 4, private_space = 5;
constexpr llvm::StringRef intrinsic_prefix = "llvm.amdgcn.";

/// The innermost line outside the headers of one-line helpers.
std::string source_line(const llvm::Instruction& instruction) {
  for (const llvm::DILocation* at = instruction.getDebugLoc().get(); at != nullptr; at = at->getInlinedAt()) {
    const llvm::StringRef file = at->getFilename();
    if (at->getLine() != 0 && !file.ends_with("/platform.h") && !file.ends_with("/basics.h"))
      return fmt::format("{}:{}", file.str(), at->getLine());
  }
  return instruction.getFunction()->getName().str();
}

/// A bare barrier does not wait for the accesses before it.
bool follows_fence(const llvm::Instruction& barrier, bool of_block) {
  const auto warp_scope = barrier.getContext().getOrInsertSyncScopeID("wavefront");
  for (const llvm::Instruction* earlier = barrier.getPrevNode(); earlier != nullptr; earlier = earlier->getPrevNode()) {
    if (const auto* fence = dyn_cast<llvm::FenceInst>(earlier))
      return isReleaseOrStronger(fence->getOrdering()) && !(of_block && fence->getSyncScopeID() == warp_scope);
    if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(earlier)) return false;
  }
  return false;
}

class Translator {
 public:
  explicit Translator(llvm::Module& module) : module_(module), builder_(module.getContext()) {}

  Kernel run() {
    const auto entry = llvm::find_if(module_, [](const llvm::Function& function) {
      return function.getCallingConv() == llvm::CallingConv::AMDGPU_KERNEL;
    });
    if (entry == module_.end()) throw Fault("the module holds no LLVM IR of a kernel");
    describe(*entry);
    place_variables();
    for (llvm::Function& function : module_) {
      if (!function.isDeclaration()) translate(function);
    }
    add_entry(*entry);
    llvm::StripDebugInfo(module_);
    return std::move(kernel_);
  }

 private:
  void describe(const llvm::Function& function) {
    kernel_.name = function.getName();
    kernel_.architecture = function.getFnAttribute("target-cpu").getValueAsString();
    const auto [least, most] = function.getFnAttribute("amdgpu-flat-work-group-size").getValueAsString().split(',');
    least.getAsInteger(10, kernel_.least_threads);
    most.getAsInteger(10, kernel_.most_threads);
    std::size_t end = 0;
    for (const llvm::Argument& parameter : function.args()) {
      llvm::Type* type = parameter.hasByRefAttr() ? parameter.getParamByRefType() : parameter.getType();
      kernel_.parameters.push_back({alignTo(end, layout().getABITypeAlign(type)), layout().getTypeAllocSize(type)});
      end = kernel_.parameters.back().offset + kernel_.parameters.back().bytes;
    }
  }

  void place_variables() {
    for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module_.globals())) {
      const std::size_t bytes = layout().getTypeAllocSize(variable.getValueType());
      if (variable.getAddressSpace() == shared_space) {
        const void* place = emulator::Block::get().memory.place(kernel_.shared_bytes.size());
        kernel_.shared_bytes.push_back(bytes);
        variable.replaceAllUsesWith(constant_address(place, variable.getType()));
        variable.eraseFromParent();
      } else if (variable.getAddressSpace() == global_space && variable.hasExternalLinkage()) {
        kernel_.variables.push_back({variable.getName().str(), bytes});
      }
    }
  }

  void translate(llvm::Function& function) {
    std::vector<llvm::Instruction*> instructions;
    for (llvm::Instruction& instruction : llvm::instructions(function)) instructions.push_back(&instruction);
    builder_.SetInsertPointPastAllocas(&function);
    operands_ = builder_.CreateAlloca(llvm::ArrayType::get(builder_.getInt8Ty(), sizeof(Operands)));
    operands_->setAlignment(llvm::Align(alignof(Operands)));
    // From the last, so that a barrier still finds its fence.
    for (llvm::Instruction* instruction : llvm::reverse(instructions)) {
      builder_.SetInsertPoint(instruction);
      if (auto* call = dyn_cast<llvm::CallInst>(instruction)) {
        translate(*call);
      } else if (llvm::isa<llvm::FenceInst>(instruction)) {
        instruction->eraseFromParent();
      } else if (auto* atomic = dyn_cast<llvm::AtomicRMWInst>(instruction)) {
        check(*atomic, atomic->getPointerOperand(), size_of(atomic->getType()), atomic->getAlign(), true);
      } else if (Value* pointer = getLoadStorePointerOperand(instruction)) {
        check(*instruction, pointer, size_of(getLoadStoreType(instruction)), getLoadStoreAlignment(instruction),
              llvm::isa<llvm::StoreInst>(instruction));
      }
    }
    function.setAttributes(function.getAttributes().removeFnAttributes(function.getContext()));
  }

  void translate(llvm::CallInst& call) {
    if (const auto* assembly = dyn_cast<llvm::InlineAsm>(call.getCalledOperand())) {
      if (!assembly->getAsmString().empty() || call.arg_size() != 1 ||
          call.getType() != call.getArgOperand(0)->getType())
        throw Fault("the emulator runs no assembly but the empty one that hides a value: " + source_line(call));
      call.replaceAllUsesWith(call.getArgOperand(0));
      call.eraseFromParent();
      return;
    }
    if (auto* transfer = dyn_cast<llvm::MemTransferInst>(&call))
      check(call, transfer->getRawSource(), transfer->getLength(), transfer->getSourceAlign().valueOrOne(), false);
    if (auto* setting = dyn_cast<llvm::MemIntrinsic>(&call))
      check(call, setting->getRawDest(), setting->getLength(), setting->getDestAlign().valueOrOne(), true);
    llvm::StringRef name = call.getCalledOperand()->getName();
    if (!name.consume_front(intrinsic_prefix)) return;
    const Instruction instruction = find_instruction(name);
    if (instruction == nullptr)
      throw Fault(fmt::format("the emulator lacks llvm.amdgcn.{}, in {}", name.str(), source_line(call)));

    std::vector<Value*> arguments(call.arg_begin(), call.arg_end());
    if (name.contains("barrier")) arguments = {builder_.getInt1(follows_fence(call, name.starts_with("s.")))};
    for (unsigned i = 0; i < arguments.size(); ++i) {
      Value* argument = arguments[i];
      if (argument->getType()->isIntegerTy(1)) argument = builder_.CreateZExt(argument, builder_.getInt32Ty());
      builder_.CreateStore(argument, builder_.CreateConstGEP1_32(builder_.getInt8Ty(), operands_, i * Operands::bytes));
    }
    call_host(instruction, {operands_, site_of(call)});
    if (!call.getType()->isVoidTy()) call.replaceAllUsesWith(builder_.CreateLoad(call.getType(), operands_));
    call.eraseFromParent();
  }

  void check(const llvm::Instruction& access, Value* pointer, Value* bytes, llvm::Align alignment, bool is_store) {
    const unsigned space = llvm::getUnderlyingObject(pointer, 0)->getType()->getPointerAddressSpace();
    if (space == constant_space || space == private_space) return;
    // The optimiser takes a load from a fixed place out of the branch that guards it.
    const Use use = is_store ? Use::store : llvm::isa<llvm::Constant>(pointer) ? Use::speculative_load : Use::load;
    call_host(check_access, {builder_.CreatePtrToInt(pointer, builder_.getInt64Ty()),
                             builder_.CreateZExt(bytes, builder_.getInt64Ty()), builder_.getInt64(alignment.value()),
                             builder_.getInt32(static_cast<std::uint32_t>(use)), site_of(access)});
  }

  void add_entry(llvm::Function& function) {
    auto* type = llvm::FunctionType::get(builder_.getVoidTy(), {builder_.getPtrTy()}, false);
    auto* entry = llvm::Function::Create(type, llvm::Function::ExternalLinkage, entry_name, module_);
    builder_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", entry));
    std::vector<Value*> arguments;
    for (const llvm::Argument& parameter : function.args()) {
      Value* place = builder_.CreateConstGEP1_64(builder_.getInt8Ty(), entry->getArg(0),
                                                 kernel_.parameters[parameter.getArgNo()].offset);
      arguments.push_back(parameter.hasByRefAttr() ? builder_.CreateAddrSpaceCast(place, parameter.getType())
                                                   : builder_.CreateLoad(parameter.getType(), place));
    }
    function.setCallingConv(llvm::CallingConv::C);
    function.setAttributes({});
    builder_.CreateCall(&function, arguments);
    builder_.CreateRetVoid();
  }

  template <class Function>
  void call_host(Function* function, llvm::ArrayRef<Value*> arguments) {
    std::vector<llvm::Type*> types;
    for (const Value* argument : arguments) types.push_back(argument->getType());
    builder_.CreateCall(llvm::FunctionType::get(builder_.getVoidTy(), types, false),
                        constant_address(reinterpret_cast<const void*>(function), builder_.getPtrTy()), arguments);
  }

  llvm::Constant* constant_address(const void* address, llvm::Type* type) {
    return llvm::ConstantExpr::getIntToPtr(builder_.getInt64(reinterpret_cast<std::uintptr_t>(address)), type);
  }
  Value* site_of(const llvm::Instruction& instruction) {
    kernel_.sites.push_back(source_line(instruction));
    return builder_.getInt32(static_cast<std::uint32_t>(kernel_.sites.size() - 1));
  }
  Value* size_of(llvm::Type* type) { return builder_.getInt64(layout().getTypeStoreSize(type)); }
  const llvm::DataLayout& layout() const { return module_.getDataLayout(); }

  llvm::Module& module_;
  llvm::IRBuilder<> builder_;
  llvm::AllocaInst* operands_ = nullptr;
  Kernel kernel_;
};

}  // namespace

Kernel translate(llvm::Module& module, const llvm::DataLayout& host_layout, const llvm::Triple& host) {
  module.setDataLayout(host_layout);
  module.setTargetTriple(host);
  return Translator(module).run();
}

}  // namespace attnjit::hip_emulator
