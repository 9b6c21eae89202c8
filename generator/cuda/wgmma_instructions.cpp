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

enum class Right : std::uint8_t { keys, values };

std::string wgmma_function(Right operand, Format format, int columns, bool left_in_registers) {
  // A tile of values is transposed as it is read. Products of 8-bit types can do no such thing.
  const bool is_8_bit = format == Format::e4m3;
  const std::string transposes =
      is_8_bit ? "" : fmt::format("{}, {:d}", left_in_registers ? "" : ", 0", operand == Right::values);
  const int sums = columns / 2;
  std::vector<std::string> outputs;
  outputs.reserve(static_cast<std::size_t>(sums));
  for (int i = 0; i < sums; ++i) outputs.push_back(fmt::format("\"+f\"(sums[{}][{}])", i / 4, i % 4));
  const int right = sums + (left_in_registers ? 4 : 1);
  return fmt::format(
      R"(
DEVICE void multiply_{operand}_async(Accumulator (&sums)[{blocks}], {left_type} left, u64 right, bool accumulate) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{accumulate}, 0; "
               "wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{type}.{type} "
               "{{{sums}}}, {left}, %{right}, p, 1, 1{transposes}; }}"
               : {outputs}
               : {left_inputs}, "l"(right), "r"(int(accumulate)));
}}
)",
      fmt::arg("blocks", columns / 8), fmt::arg("columns", columns), fmt::arg("type", name_of(format)),
      fmt::arg("sums", placeholders(0, sums)), fmt::arg("outputs", fmt::to_string(fmt::join(outputs, ", "))),
      fmt::arg("left_type", left_in_registers ? "const Fragment&" : "u64"),
      fmt::arg("left", left_in_registers ? "{" + placeholders(sums, 4) + "}" : placeholders(sums, 1)),
      fmt::arg("transposes", transposes), fmt::arg("depth", is_8_bit ? 32 : 16),
      fmt::arg("operand", operand == Right::keys ? "keys" : "values"),
      fmt::arg("left_inputs",
               left_in_registers
                   ? R"("r"(left.quarters[0]), "r"(left.quarters[1]), "r"(left.quarters[2]), "r"(left.quarters[3]))"
                   : R"("l"(left))"),
      fmt::arg("right", right), fmt::arg("accumulate", right + 1));
}

}  // namespace

std::string wgmma_functions(Format key_format, int keys, Format value_format, const std::set<int>& value_columns) {
  std::string text =
      wgmma_function(Right::keys, key_format, keys, false) + wgmma_function(Right::keys, key_format, keys, true);
  for (const int columns : value_columns) text += wgmma_function(Right::values, value_format, columns, true);
  return text;
}

}  // namespace attnjit::cuda
