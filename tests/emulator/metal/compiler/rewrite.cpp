#include "compiler/rewrite.h"

#include <algorithm>
#include <map>
#include <regex>
#include <sstream>

#include "machine/machine.h"
#include "support/errors.h"

namespace attnjit::metal_emulator {
namespace {

struct Rewrite {
  std::string_view hint;  ///< Lines without it are passed over, since std::regex is slow.
  std::regex pattern;
  std::string replacement;
};

const std::vector<Rewrite>& rewrites() {
  static const std::vector<Rewrite> all = {
      {"[[kernel", std::regex(R"(\[\[kernel, max_total_threads_per_threadgroup\((.*?)\)\]\])"),
       R"(extern "C" const int emulated_most_threads = $1; extern "C")"},
      {"[[thread", std::regex(R"(^uint (\w+) \[\[(\w+)\]\];)"), "#define $1 emulator_$2()"},
      {"[[simdgroup", std::regex(R"(^uint (\w+) \[\[(\w+)\]\];)"), "#define $1 emulator_$2()"},
      {"  DYNAMIC_SHARED", std::regex(R"(DYNAMIC_SHARED\((.*), (\w+)\))"), "threadgroup $1 $2"},
      {"  SHARED_VARIABLE", std::regex("SHARED_VARIABLE"), "threadgroup"},
      {"  threadgroup ", std::regex(R"(^ +threadgroup ([^*&(=]+) (\w+)(\[.*\])?;)"),
       "using $2_type = $1$3; threadgroup $2_type& $2 = "
       "*(threadgroup $2_type*)(ulong)emulator_threadgroup_variable(__LINE__, sizeof($2_type));"},
      {"2(", std::regex(R"(\b(float2)\()"), "emulator::make<$1>("},
      {"4(", std::regex(R"(\b(float4)\()"), "emulator::make<$1>("},
      {"vec<", std::regex(R"(\b(vec<[^<>]*>)\()"), "emulator::make<$1>("},
      {"#pragma unroll", std::regex("#pragma unroll.*"), ""}};
  return all;
}

int bytes_of(const std::string& type) {
  static const std::map<std::string, int, std::less<>> scalars = {{"i8", 1},  {"i16", 2},   {"half", 2}, {"bfloat", 2},
                                                                  {"i32", 4}, {"float", 4}, {"i64", 8},  {"ptr", 8}};
  int count = 1;
  std::string scalar = type;
  if (type.starts_with('<')) {
    count = std::stoi(type.substr(1));
    scalar = type.substr(type.find(" x ") + 3);
  }
  const auto found = scalars.find(scalar.substr(0, scalar.find_first_of(" ,>")));
  if (found == scalars.end()) throw Fault("error: the emulator cannot check an access to " + type);
  return count * found->second;
}

}  // namespace

std::string rewrite_source(const std::string& source) {
  std::string result = "#line 1 \"program_source\"\n";
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line); result += line + "\n") {
    for (const auto& [hint, pattern, replacement] : rewrites()) {
      if (line.find(hint) != std::string::npos) line = std::regex_replace(line, pattern, replacement);
    }
  }
  return result;
}

std::string instrument(const std::string& ir) {
  static const std::regex access(R"((load|store) (.*), ptr addrspace\(([13])\) (%\w+), align (\d+))");
  static const std::regex remainder(R"(srem (i\d+) (\S+), (\S+))");
  std::string result;
  std::istringstream lines(ir);
  int checks = 0;
  for (std::string line; std::getline(lines, line); result += line + "\n") {
    const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    std::smatch match;
    if (has(", ptr addrspace(") && (has(" load ") || has(" store ")) && std::regex_search(line, match, access)) {
      result += fmt::format(
          "  %check{0} = ptrtoint ptr addrspace({1}) {2} to i64\n"
          "  call void @emulator_access(i64 %check{0}, i32 {1}, i32 {3}, i32 {4}, i32 {5:d})\n",
          ++checks, match.str(3), match.str(4), bytes_of(match.str(2)), match.str(5), match.str(1) == "store");
    } else if (has(" srem ") && std::regex_search(line, match, remainder)) {
      result += fmt::format(
          "  %signs{0} = or {1} {2}, {3}\n  %check{0} = icmp slt {1} %signs{0}, 0\n"
          "  call void @emulator_remainder(i1 zeroext %check{0})\n",
          ++checks, match.str(1), match.str(2), match.str(3));
    } else if (has("call void @llvm.mem") && (has("addrspace(1)") || has("addrspace(3)"))) {
      throw Fault("error: the emulator cannot check a block copy of device or threadgroup memory");
    }
  }
  return result + "declare void @emulator_access(i64, i32, i32, i32, i32)\n";
}

}  // namespace attnjit::metal_emulator
