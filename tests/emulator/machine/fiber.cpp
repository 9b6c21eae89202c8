#include "tests/emulator/machine/fiber.h"

#include <new>

#include <sys/mman.h>
#include <ucontext.h>

// A ucontext only starts a fiber: switching with one would cost a system call each time.

namespace attnjit::emulator {
namespace {

constexpr std::size_t stack_bytes = 1 << 20;
constexpr std::size_t guard_bytes = 1 << 16;

Fiber* starting = nullptr;

// It may not share a function with `__builtin_setjmp`.
[[gnu::noinline]] void jump(void** registers) { __builtin_longjmp(registers, 1); }

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body) {
  void* memory = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  stack_.reset(memory, [](void* mapped) { munmap(mapped, stack_bytes); });
  mprotect(memory, guard_bytes, PROT_NONE);
}

void Fiber::start() {
  for (void (*const body)() = starting->body_;;) body();
}

void Fiber::resume() {
  if (__builtin_setjmp(caller_.data()) != 0) return;
  if (!is_fresh_) jump(own_.data());
  is_fresh_ = false;
  starting = this;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack_.get();
  context.uc_stack.ss_size = stack_bytes;
  makecontext(&context, start, 0);
  setcontext(&context);
}

bool Fiber::has_on_stack(std::uintptr_t address) const {
  return address - reinterpret_cast<std::uintptr_t>(stack_.get()) < stack_bytes;
}

void Fiber::yield() {
  if (__builtin_setjmp(own_.data()) == 0) jump(caller_.data());
}

}  // namespace attnjit::emulator
