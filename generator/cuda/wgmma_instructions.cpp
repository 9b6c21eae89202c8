#include "generator/cuda/wgmma_instructions.h"

#include <vector>

#include <fmt/ranges.h>

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::cuda {
namespace {

std::string placeholders(int first, int count) {
  std::string text;
  for (int i = first; i < first + count; ++i) text += fmt::format("{}%{}", i == first ? "" : ", ", i);
  return text;
}

std::string wgmma_function(Format format, int columns, bool left_in_registers) {
  const int sums = columns / 2;
  std::vector<std::string> outputs;
  outputs.reserve(static_cast<std::size_t>(sums));
  for (int i = 0; i < sums; ++i) outputs.push_back(fmt::format("\"+f\"(sums[{}][{}])", i / 4, i % 4));
  const int right = sums + (left_in_registers ? 4 : 1);
  return fmt::format(
      R"(
template <bool right_is_transposed>
DEVICE void multiply_async(Accumulator (&sums)[{blocks}], {left_type} left, u64 right, bool accumulate) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{accumulate}, 0; "
               "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{type}.{type} "
               "{{{sums}}}, {left}, %{right}, p, 1, 1, {left_is_transposed}%{transposed}; }}"
               : {outputs}
               : {left_inputs}, "l"(right), "r"(int(accumulate)), "n"(int(right_is_transposed)));
}}
)",
      fmt::arg("blocks", columns / 8), fmt::arg("columns", columns), fmt::arg("type", name_of(format)),
      fmt::arg("sums", placeholders(0, sums)), fmt::arg("outputs", fmt::to_string(fmt::join(outputs, ", "))),
      fmt::arg("left_type", left_in_registers ? "const Fragment&" : "u64"),
      fmt::arg("left", left_in_registers ? "{" + placeholders(sums, 4) + "}" : placeholders(sums, 1)),
      fmt::arg("left_is_transposed", left_in_registers ? "" : "0, "),
      fmt::arg("left_inputs",
               left_in_registers
                   ? R"("r"(left.quarters[0]), "r"(left.quarters[1]), "r"(left.quarters[2]), "r"(left.quarters[3]))"
                   : R"("l"(left))"),
      fmt::arg("right", right), fmt::arg("accumulate", right + 1), fmt::arg("transposed", right + 2));
}

}  // namespace

std::string wgmma_functions(Format format, int columns) {
  return wgmma_function(format, columns, false) + wgmma_function(format, columns, true);
}

}  // namespace attnjit::cuda
