#include "generator/kernel/target.h"

#include <map>

#include "support/errors.h"

namespace attnjit {

Target cpu_target(const std::string& architecture) {
  static const std::map<std::string, std::pair<int, int>> vector_files = {
      {"sse2", {4, 16}}, {"avx2", {8, 16}}, {"avx512", {16, 32}}, {"neon", {4, 32}}};
  const auto found = vector_files.find(architecture);
  if (found == vector_files.end())
    reject("unknown CPU architecture '{}'; there are sse2, avx2, avx512 and neon", architecture);
  return {.api = Target::Api::cpu,
          .name = architecture,
          .architecture = architecture,
          .lanes = found->second.first,
          .registers = found->second.second};
}

}  // namespace attnjit
