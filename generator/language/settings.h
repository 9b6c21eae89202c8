#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "generator/language/definition.h"

namespace attnjit {

namespace scope {
inline constexpr Uses dims =
    uses(Var::heads, Var::kv_heads, Var::head_dim, Var::value_dim, Var::pe_dim, Var::rope_dim, Var::block);
inline constexpr Uses anywhere = dims | uses_param | uses_tensor;
inline constexpr Uses sequence = anywhere | uses(Var::b, Var::q_len, Var::kv_len);
inline constexpr Uses row = sequence | uses(Var::k_start, Var::h, Var::kv_h, Var::q_idx, Var::q, Var::q_row);
inline constexpr Uses pair = row | uses(Var::k_idx, Var::k, Var::slot);
inline constexpr Uses everything = pair | uses(Var::s, Var::d);
}  // namespace scope

/// One row of the language's table of settings.
struct Setting {
  enum class Form : std::uint8_t { word, flag, dim, formula };

  std::string_view name;
  Form form;
  unsigned kinds;  ///< A bit for each `Kind` in which it means something.
  // Of a word or flag:
  std::vector<std::string> words{};
  void (*choose)(Modes&, int word){};
  // Of a formula:
  Expr Formulas::* formula{};
  Type type{};
  Uses scope{};
  std::string_view default_text{};  ///< Empty for none.
  /// If not, a spec may declare this name, which hides the setting. So adding such a setting breaks no spec.
  bool reserved = true;

  /// `append` takes an attention spec as it is, and ignores what it has no use for.
  bool allowed_in(Kind kind) const { return kind == Kind::append || ((kinds >> static_cast<int>(kind)) & 1) != 0; }
};

/// In the order in which they are applied.
const std::vector<Setting>& all_settings();
const Setting* find_setting(std::string_view name);

/// Lower-cases a word and maps the other names of types to ours.
std::string canonical_word(const Setting& setting, std::string_view word);

/// Whether `name` is one of the tensors that specs of this kind take or give.
bool is_tensor_of(Kind kind, std::string_view name);

std::string_view name_of(Kind kind);
/// The `kind` that asks for this pass of attention.
std::string_view name_of(Pass pass);
/// As a spec writes it, the pass included.
std::string_view kind_name(const Modes& modes);
std::string_view name_of(Layout layout);
std::string_view name_of(Format format);
std::string_view name_of(Type type);

}  // namespace attnjit
