#include "runtime/hip/hiprtc.h"

#include <fmt/ranges.h>

#include "runtime/driver/rtc.h"
#include "runtime/hip/runtime.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit::hip {
namespace {

std::vector<std::string> places_to_look(const std::filesystem::path& folder) {
  if (const auto given = environment("ATTNJIT_HIPRTC")) return {*given};
  return rocm_paths("libhiprtc", {7, 6}, folder);
}

/// Two shared LLVMs that GCC built get the unique symbols of the first to be loaded, and the second then crashes.
void require_own_llvm(const SharedLibrary& comgr) {
  constexpr const char* unique = "_ZZN4llvm10FoldingSetINS_6SDNodeEE17getFoldingSetInfoEvE4Info";
  if (!comgr.has(unique) || comgr.file_of(unique) == comgr.file_of("LLVMContextCreate")) return;
  fail(
      "hiprtc would crash, since {} was loaded before its own LLVM, perhaps by a graphics driver; open the HIP device "
      "first, or pack the kernels",
      comgr.file_of(unique).string());
}

bool knows(const SharedLibrary& comgr, const std::string& architecture) {
  const auto name_of_isa = comgr.function<int(std::size_t, const char**)>("amd_comgr_get_isa_name");
  const char* isa = nullptr;
  for (std::size_t index = 0; name_of_isa(index, &isa) == 0; ++index) {
    if (isa == "amdgcn-amd-amdhsa--" + architecture) return true;
  }
  return false;
}

}  // namespace

Hiprtc::Hiprtc(std::string architecture, const std::filesystem::path& folder)
    : library_("hiprtc (ATTNJIT_HIPRTC may give its path)", places_to_look(folder)),
      architecture_(std::move(architecture)) {
  // hiprtc aborts if its code object manager is missing, and crashes on an architecture that this lacks.
  const std::filesystem::path file = library_.file_of("hiprtcCompileProgram");
  const SharedLibrary comgr("comgr, which hiprtc needs,", rocm_paths("libamd_comgr", {3, 2}, file.parent_path()));
  if (!knows(comgr, architecture_))
    unsupported("{} cannot compile for {}, which needs a later ROCm", file.string(), architecture_);
  require_own_llvm(comgr);
  version_ = ask_version();
}

// `hiprtcVersion` gives 9.0 in every release.
std::string Hiprtc::ask_version() const {
  const RtcProgram probe(library_, "hiprtc",
                         "#define TEXT(x) #x\n#define VERSION(x, y, z) TEXT(x.y.z)\n#pragma message(\"<\" "
                         "VERSION(HIP_VERSION_MAJOR, HIP_VERSION_MINOR, HIP_VERSION_PATCH) \", clang \" "
                         "__clang_version__ \">\")\n",
                         "version.hip", options(true));
  const std::string log = probe.log();
  const std::size_t start = log.find(": <");
  if (!probe.has_compiled() || start == std::string::npos)
    fail("hiprtc cannot compile for {}: {}", architecture_,
         log.empty() ? "it needs a $TMPDIR that it can write to" : log);
  return log.substr(start + 3, log.find('>', start) - start - 3);
}

std::vector<std::string> Hiprtc::options(bool for_bitcode) const {
  // Its built-in header would take longer to parse than most kernels take to compile.
  std::vector<std::string> list = {"--offload-arch=" + architecture_, "-std=c++20", "-O3", "-fno-strict-aliasing",
                                   "--hiprtc-no-builtin-header",      "-nogpuinc"};
  if (for_bitcode) list.insert(list.end(), {"-fgpu-rdc", "-gline-tables-only"});
  return list;
}

std::string Hiprtc::describe(bool with_bitcode) const {
  return fmt::format("hiprtc {} {}", version_, fmt::join(options(with_bitcode), " "));
}

std::string Hiprtc::compile(const std::string& source, bool with_bitcode) const {
  const auto run = [&](bool for_bitcode) {
    const RtcProgram program(library_, "hiprtc", source, "attnjit.hip", options(for_bitcode));
    if (!program.has_compiled())
      fail("hiprtc {} could not compile a kernel for {}:\n{}", version_, architecture_, program.log());
    return program.output(for_bitcode ? "Bitcode" : "Code");
  };
  return run(false) + (with_bitcode ? run(true) : "");
}

}  // namespace attnjit::hip
