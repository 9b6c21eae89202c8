#include "generator/cuda/wgmma_instructions.h"

#include <array>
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

enum class Product : std::uint8_t { ABt, AB, AtB };
constexpr std::array product_names = {"ABt", "AB", "AtB"};

std::string wgmma_function(Product product, Format format, int columns, bool left_in_registers) {
  // wgmma takes B by columns, so for AB it transposes the tile as it reads it. Products of 8-bit types can do no such
  // thing.
  const bool is_8_bit = format == Format::e4m3;
  const std::string left_transposes = left_in_registers ? "" : fmt::format(", {:d}", product == Product::AtB);
  const std::string transposes = is_8_bit ? "" : fmt::format("{}, {:d}", left_transposes, product != Product::ABt);
  const int sums = columns / 2;
  std::vector<std::string> outputs;
  outputs.reserve(static_cast<std::size_t>(sums));
  for (int i = 0; i < sums; ++i) outputs.push_back(fmt::format("\"+f\"(sums[{}][{}])", i / 4, i % 4));
  const int right = sums + (left_in_registers ? 4 : 1);
  return fmt::format(
      R"(
INLINE void wgmma_{product}(Accumulator (&sums)[{blocks}], {left_type} left, u64 right, bool accumulate) {{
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
      fmt::arg("product", product_names.at(static_cast<std::size_t>(product))),
      fmt::arg("left_inputs",
               left_in_registers
                   ? R"("r"(left.quarters[0]), "r"(left.quarters[1]), "r"(left.quarters[2]), "r"(left.quarters[3]))"
                   : R"("l"(left))"),
      fmt::arg("right", right), fmt::arg("accumulate", right + 1));
}

}  // namespace

std::string wgmma_functions(Format abt_format, int abt_columns, Format ab_format, const std::set<int>& ab_columns) {
  std::string text = wgmma_function(Product::ABt, abt_format, abt_columns, false) +
                     wgmma_function(Product::ABt, abt_format, abt_columns, true);
  for (const int columns : ab_columns) text += wgmma_function(Product::AB, ab_format, columns, true);
  return text;
}

std::string wgmma_atb_function(Format format, int columns) {
  return wgmma_function(Product::AtB, format, columns, false);
}

}  // namespace attnjit::cuda
