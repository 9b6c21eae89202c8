#include "compiler/module.h"

#include <cstdlib>
#include <filesystem>

#include <dlfcn.h>

#include "compiler/lint.h"
#include "compiler/rewrite.h"
#include "machine/machine.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"

namespace attnjit::metal_emulator {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "attnjit-metal-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw Fault("cannot make a temporary folder");
    path = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    remove_all(path, ignored);
  }

  fs::path path;
};

std::string shell_word(std::string_view text) {
  std::string result = "'";
  for (const char c : text) result += c == '\'' ? R"('\'')" : std::string(1, c);
  return result + "'";
}

const std::string& stand_in_digest() {
  static const std::string known = [] {
    std::string all;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(ATTNJIT_STAND_IN)) {
      if (entry.is_regular_file()) all += read_file(entry.path());
    }
    return digest(all);
  }();
  return known;
}

/// Returns clang's output. As Metal does, it remembers what it has compiled, here within $ATTNJIT_CACHE.
std::string run_clang(const char* input_name, const std::string& input, const std::string& options) {
  const TemporaryFolder folder;
  const std::string command =
      fmt::format("{} {} -march=native -fPIC {} -o output 2>log", shell_word(ATTNJIT_CLANG), input_name, options);
  const fs::path cached = fs::path(environment("ATTNJIT_CACHE").value_or(folder.path)) / "metal-emulator" /
                          digest(stand_in_digest() + command + input);
  if (exists(cached)) return read_file(cached);

  write_file(folder.path / input_name, {input});
  // NOLINTNEXTLINE(bugprone-command-processor): the paths are quoted, and the rest is constant.
  const int status = std::system(fmt::format("cd {} && {}", shell_word(folder.path.string()), command).c_str());
  const std::string log = read_file(folder.path / "log");
  if (status != 0) throw Fault(log);
  lint_warnings(log);
  std::string output = read_file(folder.path / "output");
  create_directories(cached.parent_path());
  write_file(cached, {output});
  return output;
}

/// As 260200 for 26.2.
int deployment_target() {
  const std::vector<std::string> parts = split(environment("ATTNJIT_EMULATE_TARGET").value_or("26.2") + ".0", '.');
  return 10000 * std::stoi(parts[0]) + 100 * std::stoi(parts[1]);
}

std::string language_options(int version, bool is_fast) {
  // Metal 3 is C++14 and Metal 4 is C++17, but for the class that is matmul2d's template argument.
  return fmt::format(
      "-D__METAL_VERSION__={} -D__ENVIRONMENT_OS_VERSION_MIN_REQUIRED__={} {} -nostdinc -isystem {} "
      "-cl-single-precision-constant -fno-exceptions -fno-rtti "
      "-Wno-unknown-attributes -Wno-duplicate-decl-specifier -Wno-return-type-c-linkage -Wimplicit-float-conversion "
      "-Werror=c++20-extensions -Werror=return-type -Werror=vla -fno-caret-diagnostics "
      "-fsanitize=array-bounds,integer-divide-by-zero -fsanitize-minimal-runtime -fno-sanitize-recover=all "
      "-ftrivial-auto-var-init=pattern -fno-strict-aliasing -fwrapv {}",
      version, deployment_target(), version < 400 ? "-std=c++14" : "-std=c++20 -Werror=c++98-c++11-c++14-c++17-compat",
      shell_word(ATTNJIT_STAND_IN), is_fast ? "-ffast-math" : "-ffp-contract=off");
}

/// Kernels find the `emulator_` functions only if this library's symbols are global.
void publish_symbols() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(publish_symbols), &info);
  dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}

}  // namespace

Module::Module(const std::string& source, int version)
    : is_fast_(environment("ATTNJIT_EMULATE_FAST_MATH").has_value()) {
  lint_source(source);
  ir_ = run_clang("kernel.cpp", rewrite_source(source),
                  language_options(version, is_fast_) +
                      " -O1 -Xclang -disable-llvm-passes -Xclang -disable-lifetime-markers -S -emit-llvm");
  lint_ir(ir_);
}

bool Module::has_kernel(const std::string& name) const { return ir_.find(" void @" + name + "(") != std::string::npos; }

std::size_t Module::most_threads() const {
  const std::size_t definition = ir_.find("@emulated_most_threads = ");
  return std::min(std::stoul(ir_.substr(ir_.find("i32 ", definition) + 4, 10)), 1024UL);
}

Entry Module::entry(const std::string& name) {
  std::call_once(is_loaded_, [&] {
    // Optimising costs more than it saves, but only an optimiser exploits fast math. At -O0, LLVM's fast instruction
    // selection garbles vectors of bfloat.
    const std::string code =
        run_clang("kernel.ll", instrument(ir_),
                  fmt::format("-O{} -mllvm -fast-isel=0 -shared -nostdlib -Wl,-Bsymbolic -lgcc", is_fast_ ? 2 : 0));
    publish_symbols();
    const TemporaryFolder folder;
    write_file(folder.path / "kernel.so", {code});
    void* handle = dlopen((folder.path / "kernel.so").c_str(), RTLD_NOW);
    if (handle == nullptr) throw Fault(dlerror());
    library_.reset(handle, dlclose);
  });
  return {dlsym(library_.get(), name.c_str())};
}

}  // namespace attnjit::metal_emulator
