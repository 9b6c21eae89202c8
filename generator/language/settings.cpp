#include "generator/language/settings.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace attnjit {
namespace {

constexpr unsigned bit(Kind kind) { return 1U << static_cast<int>(kind); }
constexpr unsigned attention = bit(Kind::attention);
constexpr unsigned indexer = bit(Kind::indexer);
constexpr unsigned scoring = attention | indexer;
constexpr unsigned every_kind = ~0U;

/// Words stand in the order of the field's enumerators.
template <auto Field>
void assign(Modes& modes, int word) {
  modes.*Field = static_cast<std::remove_reference_t<decltype(modes.*Field)>>(word);
}

/// The first word is "dtype", and the formats follow.
template <auto... Fields>
void assign_format(Modes& modes, int word) {
  ((modes.*Fields = word == 0 ? std::nullopt : std::optional(static_cast<Format>(word - 1))), ...);
}

/// The words for attention's other passes follow those for the kinds.
constexpr int last_kind = static_cast<int>(Kind::append);

void assign_kind(Modes& modes, int word) {
  modes.kind = word > last_kind ? Kind::attention : static_cast<Kind>(word);
  modes.pass = static_cast<Pass>(std::max(word - last_kind, 0));
}

Setting word(std::string_view name, unsigned kinds, std::string_view words, void (*choose)(Modes&, int)) {
  return {name, Setting::Form::word, kinds, split(words, ' '), choose};
}

Setting flag(std::string_view name, unsigned kinds, void (*choose)(Modes&, int)) {
  return {name, Setting::Form::flag, kinds, {"false", "true"}, choose};
}

Setting unreserved(Setting setting) {
  setting.reserved = false;
  return setting;
}

Setting dim(std::string_view name, unsigned kinds) { return {name, Setting::Form::dim, kinds}; }

Setting formula(std::string_view name, unsigned kinds, Expr Formulas::* field, Type type, Uses scope,
                std::string_view text) {
  return {name, Setting::Form::formula, kinds, {}, nullptr, field, type, scope, text};
}

std::vector<Setting> make_settings() {
  constexpr std::string_view cache_formats = "dtype f32 f16 bf16 e4m3 e5m2 i8 q8_0 q4_0";
  constexpr Uses element = scope::anywhere | uses(Var::d);
  constexpr Uses stored = element | uses(Var::kv_h, Var::slot);
  return {
      word("kind", every_kind, "attention indexer compressor merge append backward weights", assign_kind),
      word("dtype", every_kind, "f32 f16 bf16",
           [](Modes& modes, int word) { modes.dtype = static_cast<Format>(word); }),
      word("kv_dtype", scoring, cache_formats, assign_format<&Modes::k_dtype, &Modes::v_dtype>),
      word("k_dtype", scoring, cache_formats, assign_format<&Modes::k_dtype>),
      word("v_dtype", attention, cache_formats, assign_format<&Modes::v_dtype>),
      word("out_dtype", ~indexer, "dtype f32 f16 bf16", assign_format<&Modes::out_dtype>),
      word("compute", scoring, "dtype e4m3", assign<&Modes::compute_e4m3>),
      word("q_layout", scoring, "dense ragged", assign<&Modes::q_layout>),
      word("kv_layout", scoring, "dense ragged paged ring", assign<&Modes::kv_layout>),
      word("axes", scoring, "bshd bhsd", assign<&Modes::heads_first>),
      word("value", attention, "v k", assign<&Modes::value_is_key>),
      word("normalize", attention, "softmax sparsemax none", assign<&Modes::normalize>),
      word("rope", scoring, "none half interleaved", assign<&Modes::rope>),
      unreserved(word("append_scales", scoring, "given absmax", assign<&Modes::absmax_scales>)),
      flag("sparse", attention, assign<&Modes::sparse>),
      flag("overlap", bit(Kind::compressor), assign<&Modes::overlap>),
      dim("heads", every_kind),
      dim("kv_heads", every_kind),
      dim("head_dim", every_kind),
      dim("value_dim", every_kind),
      dim("pe_dim", scoring),
      dim("rope_dim", scoring),
      dim("block", every_kind),
      dim("top_k", indexer),
      formula("k_start", scoring, &Formulas::k_start, Type::integer, scope::sequence, "0"),
      formula("q_start", scoring, &Formulas::q_start, Type::integer, scope::sequence | uses(Var::k_start),
              "k_start + kv_len - q_len"),
      formula("scale", scoring, &Formulas::scale, Type::real, scope::row, "1 / sqrt(head_dim + pe_dim)"),
      formula("score", scoring, &Formulas::score, Type::real, scope::pair | uses(Var::s), "s"),
      formula("mask", scoring, &Formulas::mask, Type::boolean, scope::pair, "true"),
      formula("keep", indexer, &Formulas::keep, Type::boolean, scope::pair, "false"),
      formula("sink", attention, &Formulas::sink, Type::real, scope::row, ""),
      unreserved(formula("dropout", attention, &Formulas::dropout, Type::real, scope::row, "0")),
      unreserved(formula("dropout_seed", attention, &Formulas::dropout_seed, Type::integer, scope::sequence, "0")),
      formula("out_scale", attention, &Formulas::out_scale, Type::real, scope::row | uses(Var::d), "1"),
      formula("k_scale", scoring, &Formulas::k_scale, Type::real, stored, "1"),
      formula("v_scale", attention, &Formulas::v_scale, Type::real, stored, "1"),
      formula("q_norm", scoring, &Formulas::q_norm, Type::real, element, ""),
      formula("k_norm", scoring, &Formulas::k_norm, Type::real, element, ""),
      formula("norm_eps", scoring, &Formulas::norm_eps, Type::real, scope::anywhere, "1e-6"),
      formula("rope_freq", scoring, &Formulas::rope_freq, Type::real, element, "10000 ** (-2 * d / rope_dim)"),
      formula("rope_pos", scoring, &Formulas::rope_pos, Type::real, scope::row, "q"),
  };
}

std::string_view word_of(std::string_view setting, int index) {
  return find_setting(setting)->words[static_cast<std::size_t>(index)];
}

}  // namespace

const std::vector<Setting>& all_settings() {
  static const std::vector<Setting> settings = make_settings();
  return settings;
}

const Setting* find_setting(std::string_view name) {
  const auto found = std::ranges::find(all_settings(), name, &Setting::name);
  return found == all_settings().end() ? nullptr : &*found;
}

std::string canonical_word(const Setting& setting, std::string_view word) {
  static const std::map<std::string, std::string> type_names = {
      {"float16", "f16"}, {"fp16", "f16"}, {"half", "f16"},           {"bfloat16", "bf16"},   {"float32", "f32"},
      {"fp32", "f32"},    {"int8", "i8"},  {"float8_e4m3fn", "e4m3"}, {"float8_e5m2", "e5m2"}};
  const std::string lower = lowercase(word);
  const auto alias = type_names.find(lower);
  return alias != type_names.end() && setting.name != "rope" ? alias->second : lower;
}

bool is_tensor_of(Kind kind, std::string_view name) {
  static const std::string scored =
      "q q_pe k k_pe q_lens q_offsets kv_lens kv_offsets page_table page_offsets indices ";
  static const std::array<std::vector<std::string>, 5> names = {
      split(scored + "v out lse", ' '),
      split(scored + "scores", ' '),
      split("x gate bias x_prev gate_prev bias_prev out", ' '),
      split("outs lses out lse", ' '),
      split("k_new v_new k_pe_new slots positions k v k_pe", ' '),
  };
  return std::ranges::count(names[static_cast<std::size_t>(kind)], name) != 0;
}

std::string_view name_of(Kind kind) { return word_of("kind", static_cast<int>(kind)); }
std::string_view name_of(Pass pass) {
  return pass == Pass::forward ? name_of(Kind::attention) : word_of("kind", last_kind + static_cast<int>(pass));
}
std::string_view kind_name(const Modes& modes) {
  return modes.pass == Pass::forward ? name_of(modes.kind) : name_of(modes.pass);
}
std::string_view name_of(Layout layout) { return word_of("kv_layout", static_cast<int>(layout)); }
std::string_view name_of(Format format) { return word_of("kv_dtype", static_cast<int>(format) + 1); }
std::string_view name_of(Type type) {
  static constexpr std::array<std::string_view, 3> names = {"bool", "int", "float"};
  return names[static_cast<std::size_t>(type)];
}

}  // namespace attnjit
