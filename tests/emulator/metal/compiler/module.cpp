#include "compiler/module.h"

#include <cstdlib>

#include <dlfcn.h>

#include "compiler/lint.h"
#include "compiler/rewrite.h"
#include "machine/fault.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"

namespace attnjit::metal_emulator {
namespace {

/// One run of clang, in a temporary folder.
class Clang {
 public:
  Clang(const char* input_name, const std::string& input, const std::string& options) {
    std::string pattern = std::filesystem::temp_directory_path() / "attnjit-metal-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw Fault("cannot make a temporary folder");
    folder_.reset(new std::filesystem::path(pattern), [](const std::filesystem::path* made) {
      std::error_code ignored;
      remove_all(*made, ignored);
      delete made;
    });
    write_file(*folder_ / input_name, {input});
    const std::string command = fmt::format("cd {} && {} {} -march=native -fPIC {} -o output 2>log", quoted(pattern),
                                            quoted(ATTNJIT_CLANG), input_name, options);
    // NOLINTNEXTLINE(bugprone-command-processor): the paths are quoted, and the rest is constant.
    if (std::system(command.c_str()) != 0) throw Fault(log());
  }

  static std::string quoted(std::string_view text) {
    std::string result = "'";
    for (const char c : text) result += c == '\'' ? R"('\'')" : std::string(1, c);
    return result + "'";
  }

  std::filesystem::path output() const { return *folder_ / "output"; }
  std::string log() const { return read_file(*folder_ / "log"); }

 private:
  std::shared_ptr<const std::filesystem::path> folder_;
};

std::string language_options(int version) {
  // Metal 3 is C++14 and Metal 4 is C++17, but for the class that is matmul2d's template argument.
  return fmt::format(
      "-D__METAL_VERSION__={} {} -nostdinc -isystem {} -cl-single-precision-constant -fno-exceptions -fno-rtti "
      "-Wno-unknown-attributes -Wno-duplicate-decl-specifier -Wno-return-type-c-linkage -Wimplicit-float-conversion "
      "-Werror=c++20-extensions -Werror=return-type -Werror=vla -fno-caret-diagnostics "
      "-fsanitize=array-bounds,integer-divide-by-zero -fsanitize-minimal-runtime -fno-sanitize-recover=all "
      "-ftrivial-auto-var-init=pattern -fno-strict-aliasing -fwrapv {}",
      version, version < 400 ? "-std=c++14" : "-std=c++20 -Werror=c++98-c++11-c++14-c++17-compat", Clang::quoted(ATTNJIT_STAND_IN),
      environment("ATTNJIT_EMULATE_FAST_MATH") ? "-ffast-math" : "-ffp-contract=off");
}

/// Kernels find the `emulator_` functions only if this library's symbols are global.
void publish_symbols() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(publish_symbols), &info);
  dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}

}  // namespace

Module::Module(const std::string& source, int version) : parameters_(kernel_parameters(source)) {
  lint_source(source);
  const Clang clang("kernel.cpp", rewrite_source(source),
                    language_options(version) + " -O1 -Xclang -disable-llvm-passes -Xclang -disable-lifetime-markers -S -emit-llvm");
  lint_warnings(clang.log());
  ir_ = read_file(clang.output());
  lint_ir(ir_);
}

bool Module::has_kernel(const std::string& name) const { return ir_.find(" void @" + name + "(") != std::string::npos; }

std::size_t Module::most_threads() const {
  const std::size_t definition = ir_.find("@emulated_most_threads = ");
  return std::min(std::stoul(ir_.substr(ir_.find("i32 ", definition) + 4, 10)), 1024UL);
}

Entry Module::entry(const std::string& name) {
  std::call_once(is_loaded_, [&] {
    const Clang clang("kernel.ll", instrument(ir_), environment("OPT").value_or("-O1") + " -shared -nostdlib -Wl,-Bsymbolic -lgcc");
    publish_symbols();
    void* handle = dlopen(clang.output().c_str(), RTLD_NOW);
    if (handle == nullptr) throw Fault(dlerror());
    library_.reset(handle, dlclose);
  });
  return {dlsym(library_.get(), name.c_str()), parameters_};
}

}  // namespace attnjit::metal_emulator
