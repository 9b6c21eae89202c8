#include "generator/language/checker.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "attnjit/tensor.h"
#include "generator/expr/operators.h"
#include "generator/language/elaborator.h"
#include "generator/language/operations.h"
#include "generator/language/scales.h"
#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

std::vector<std::string> setting_names() {
  std::vector<std::string> names;
  for (const Setting& setting : all_settings()) names.emplace_back(setting.name);
  return names;
}

int word_index(const Setting& setting, const Syntax& value) {
  const std::string word = value.kind == Syntax::Kind::name ? canonical_word(setting, value.token.text) : "";
  const auto found = std::ranges::find(setting.words, word);
  if (found == setting.words.end()) {
    reject_at(value.where(), fmt::format("'{}' must be one of {}{}", setting.name, fmt::join(setting.words, ", "),
                                         word.empty() ? "" : suggestion(word, setting.words)));
  }
  return static_cast<int>(found - setting.words.begin());
}

Type declared_type(const Statement& statement) {
  const bool tensor = statement.kind == Statement::Kind::tensor;
  for (const Type type : {Type::boolean, Type::integer, Type::real}) {
    if (lowercase(statement.type.text) == name_of(type) && (tensor || type != Type::boolean)) return type;
  }
  reject_at(statement.type.where,
            tensor ? "a tensor's type is bool, int or float" + suggestion(statement.type.text, {"bool", "int", "float"})
                   : "a param's type is int or float" + suggestion(statement.type.text, {"int", "float"}));
}

class Checker {
 public:
  Checker(Definition& definition, std::vector<Statement> statements)
      : definition_(&definition), statements_(std::move(statements)), elaborator_(definition.graph) {}

  void run() {
    collect_settings();
    collect_overrides();
    // Words come first: what the other statements may say depends on `kind`, wherever it stands.
    for (const Setting& setting : all_settings()) {
      if (const Syntax* value = value_of(setting.name);
          value && setting.form == Setting::Form::word && !is_hidden(setting)) {
        setting.choose(definition_->modes, word_index(setting, *value));
      }
    }
    for (const Statement& statement : statements_) {
      if (statement.kind != Statement::Kind::setting) {
        declare(statement);
      } else if (!overrides_.contains(statement.name.text)) {
        apply_setting(*find_setting(statement.name.text), statement.value.value());
      }
    }
    for (const Setting& setting : all_settings()) {
      if (is_hidden(setting)) continue;
      if (overrides_.contains(setting.name)) {
        apply_setting(setting, overrides_.at(setting.name));
      } else if (!written_.contains(setting.name) && !setting.default_text.empty()) {
        apply_formula(setting, parse_snippet("<default>", setting.default_text));
      }
    }
    // New keys come as one run of tokens, however attention takes its queries.
    if (definition_->modes.kind == Kind::append) definition_->modes.q_layout = Layout::dense;
    settle_dropout();
    check_combinations();
    if (definition_->modes.pass == Pass::backward) check_differentiable();
    if (definition_->modes.pass == Pass::weights) forget_values();
  }

 private:
  bool is_hidden(const Setting& setting) const {
    return !setting.reserved && !written_.contains(setting.name) &&
           std::ranges::any_of(statements_, [&](const Statement& each) { return each.name.text == setting.name; });
  }

  Syntax parse_snippet(const std::string& name, std::string_view text) {
    return parse_expression(definition_->sources.emplace_back(name, text));
  }

  const Syntax* value_of(std::string_view setting) const {
    if (const auto found = overrides_.find(setting); found != overrides_.end()) return &found->second;
    const auto found = written_.find(setting);
    return found == written_.end() ? nullptr : found->second;
  }

  void collect_settings() {
    for (const Statement& statement : statements_) {
      if (statement.kind != Statement::Kind::setting) continue;
      const Token& name = statement.name;
      if (find_setting(name.text) == nullptr) {
        const std::string hint = suggestion(name.text, setting_names());
        reject_at(name.where, fmt::format("unknown setting '{:.80}'{}", name.text,
                                          hint.empty() ? "; to name a value, use 'const' or 'let'" : hint));
      }
      if (!written_.emplace(name.text, &statement.value.value()).second) {
        reject_at(name.where, fmt::format("'{}' is set twice", name.text));
      }
    }
    if (const Syntax* value = value_of("kind")) {
      const Setting& kind = *find_setting("kind");
      Modes modes;
      kind.choose(modes, word_index(kind, *value));
      written_kind_ = modes.kind;
    }
  }

  void collect_overrides() {
    std::vector<std::string> names = setting_names();
    for (const Statement& statement : statements_) {
      if (statement.kind == Statement::Kind::constant) names.emplace_back(statement.name.text);
      if (statement.kind == Statement::Kind::param &&
          definition_->overrides.contains(std::string(statement.name.text))) {
        reject("cannot override '{}': it is a param, which is given at launch (-P)", statement.name.text);
      }
    }
    for (const auto& [name, text] : definition_->overrides) {
      if (std::ranges::count(names, name) == 0) {
        reject("cannot override '{}': {} has no such const or setting{}", name, definition_->name(),
               suggestion(name, names));
      }
      overrides_.emplace(name, parse_snippet("-D " + name, text));
    }
  }

  Expr typed(const Syntax& syntax, Type type, const Elaborator::Place& place) {
    const Expr value = elaborator_.elaborate(syntax, place);
    if (type == Type::boolean) require_condition(syntax.where(), value, place.description);
    if (value->type > type) {
      reject_at(syntax.where(),
                fmt::format("{} must be an int, but this is a float; use '//' or int(...)", place.description));
    }
    return promote(value, type);
  }

  void declare(const Statement& statement) {
    const std::string_view name = statement.name.text;
    const auto taken = [&](std::string_view by) {
      reject_at(statement.name.where, fmt::format("'{}' is already {}; choose another name", name, by));
    };
    if (elaborator_.is_declared(name)) taken("declared");
    if (const Setting* setting = find_setting(name); setting != nullptr && !is_hidden(*setting)) taken("a setting");
    if (Elaborator::is_reserved(name)) taken("a built-in name");
    if (is_tensor_of(written_kind_, name)) taken(fmt::format("a tensor of kind = {}", name_of(written_kind_)));
    switch (statement.kind) {
      case Statement::Kind::constant:
        declare_constant(statement);
        break;
      case Statement::Kind::param:
        declare_param(statement);
        break;
      case Statement::Kind::tensor:
        declare_tensor(statement);
        break;
      case Statement::Kind::function:
        elaborator_.declare_function(statement);
        break;
      default:
        elaborator_.declare_value(name, elaborator_.elaborate(statement.value.value(), {scope::everything, "a let"}));
    }
  }

  void declare_constant(const Statement& statement) {
    const Elaborator::Place place{0, "a const"};
    Expr value = elaborator_.elaborate(statement.value.value(), place);
    if (const auto found = overrides_.find(statement.name.text); found != overrides_.end()) {
      value = promote(elaborator_.elaborate(found->second, place), value->type);  // -D cap=30 stays a float.
    }
    elaborator_.declare_value(statement.name.text, value);
  }

  void declare_param(const Statement& statement) {
    ParamDeclaration param{std::string(statement.name.text), declared_type(statement), std::nullopt};
    if (statement.value) param.default_value = typed(*statement.value, param.type, {0, "a param's default"}).constant();
    elaborator_.declare_value(statement.name.text,
                              definition_->graph.param(static_cast<int>(definition_->params.size()), param.type));
    definition_->params.push_back(param);
  }

  TensorDeclaration::Axis axis(const Syntax& syntax) {
    using AxisKind = TensorDeclaration::Axis::Kind;
    static const std::map<std::string_view, AxisKind> named = {
        {"batch", AxisKind::batch}, {"q_len", AxisKind::q_len}, {"kv_len", AxisKind::kv_len}, {"_", AxisKind::any}};
    if (const std::string_view name = syntax.token.text;
        syntax.kind == Syntax::Kind::name && !elaborator_.is_declared(name)) {
      if (named.contains(name)) return {named.at(name)};
      const std::string hint = suggestion(name, {"batch", "heads", "kv_heads", "head_dim", "q_len", "kv_len"});
      if (!Elaborator::is_reserved(name) && !hint.empty())
        reject_at(syntax.where(), fmt::format("unknown axis '{}'{}", name, hint));
    }
    const Expr extent = typed(syntax, Type::integer, {scope::dims, "an axis"});
    if (extent.constant().value_or(1) < 1) reject_at(syntax.where(), "an axis must be at least 1");
    return {AxisKind::dim, {extent, syntax.where()}};
  }

  void declare_tensor(const Statement& statement) {
    TensorDeclaration tensor{std::string(statement.name.text), declared_type(statement), {}, {}};
    if (statement.axes.size() > Dims::max_rank) {
      reject_at(statement.name.where, fmt::format("a tensor may have at most {} axes", Dims::max_rank));
    }
    for (const Syntax& syntax : statement.axes) tensor.axes.push_back(axis(syntax));
    if (statement.value) {
      constexpr Uses visible = scope::sequence | uses(Var::h, Var::kv_h, Var::q_idx, Var::k_idx, Var::d);
      tensor.example = typed(*statement.value, tensor.type, {visible, "a tensor's example"});
    }
    elaborator_.declare_tensor(statement.name.text, static_cast<int>(definition_->tensors.size()), tensor.type,
                               tensor.axes.size());
    definition_->tensors.push_back(tensor);
  }

  /// A lone, undeclared name in lower case, or nothing.
  std::string bare_word(const Syntax& value) const {
    return value.kind == Syntax::Kind::name && !elaborator_.is_declared(value.token.text) ? lowercase(value.token.text)
                                                                                          : "";
  }

  void apply_setting(const Setting& setting, const Syntax& value) {
    const Modes& modes = definition_->modes;
    if (!setting.allowed_in(modes.kind)) {
      reject_at(value.where(), fmt::format("'{}' has no meaning with kind = {}", setting.name, kind_name(modes)));
    }
    const std::string description = fmt::format("'{}'", setting.name);
    if (setting.form == Setting::Form::flag) {
      setting.choose(definition_->modes, bare_word(value).empty() ? typed(value, Type::boolean, {0, description}).is(1)
                                                                  : word_index(setting, value));
    } else if (setting.form == Setting::Form::dim) {
      const Expr extent = typed(value, Type::integer, {scope::dims, description});
      const std::string objection =
          extent.constant() ? dim_objection(setting.name, static_cast<std::int64_t>(extent->value)) : "";
      if (!objection.empty()) reject_at(value.where(), objection);
      definition_->dims[std::string(setting.name)] = {extent, value.where()};
    } else if (setting.form == Setting::Form::formula) {
      apply_formula(setting, value);
    }
  }

  void apply_formula(const Setting& setting, const Syntax& value) {
    Expr& formula = definition_->formulas.*setting.formula;
    const std::string word = bare_word(value);
    if (word == "none" && setting.default_text.empty()) return;
    if (setting.type == Type::boolean && (word == "true" || word == "false")) {
      formula = definition_->graph.boolean(word == "true");
      return;
    }
    // An indexer sums over the query heads before it asks what is visible.
    const bool per_kv_head = definition_->modes.kind == Kind::indexer && setting.type == Type::boolean;
    formula = typed(value, setting.type,
                    {per_kv_head ? setting.scope & ~uses(Var::h) : setting.scope, fmt::format("'{}'", setting.name)});
  }

  /// A declaration may have hidden either setting.
  void settle_dropout() {
    Formulas& formulas = definition_->formulas;
    if (formulas.dropout && formulas.dropout.is(0)) formulas.dropout = {};
    if (!formulas.dropout) return;
    if (const double share = formulas.dropout.constant().value_or(0); !(share >= 0 && share < 1))
      reject_at(value_of("dropout")->where(), fmt::format("'dropout' must be from 0 to below 1, but is {:g}", share));
    // Otherwise every step of a training run would drop the same weights, without a word.
    if (!formulas.dropout_seed) {
      reject_at(value_of("dropout")->where(),
                "the spec's own 'dropout_seed' hides the setting that 'dropout' needs; rename it, as in "
                "'param seed: int' and 'dropout_seed = seed'");
    }
  }

  void forget_values() {
    definition_->modes.value_is_key = false;
    definition_->modes.v_dtype.reset();
    definition_->formulas.v_scale = definition_->formulas.out_scale = definition_->graph.real(1);
  }

  void check_differentiable() const {
    const Modes& modes = definition_->modes;
    const Formulas& formulas = definition_->formulas;
    const auto refuse_if = [&](bool is_used, std::string_view setting, std::string_view word = {}) {
      if (!is_used) return;
      reject_at(value_of(setting)->where(),
                fmt::format("there is no backward pass for '{}{}{}'", setting, word.empty() ? "" : " = ", word));
    };
    const auto refuse_quantised = [&](std::string_view setting, std::optional<Format> given) {
      const Format format = given.value_or(Format::f32);
      refuse_if(format > Format::bf16, value_of(setting) != nullptr ? setting : "kv_dtype", name_of(format));
    };
    refuse_if(modes.kv_layout > Layout::ragged, "kv_layout", name_of(modes.kv_layout));
    refuse_quantised("k_dtype", modes.k_dtype);
    refuse_quantised("v_dtype", modes.value_is_key ? std::nullopt : modes.v_dtype);
    refuse_if(!formulas.k_scale.is(1), "k_scale");
    refuse_if(!modes.value_is_key && !formulas.v_scale.is(1), "v_scale");
    refuse_if(modes.sparse, "sparse");
    refuse_if(modes.normalize == Normalize::sparsemax, "normalize", "sparsemax");
    refuse_if(bool(formulas.q_norm), "q_norm");
    refuse_if(modes.rope != Rope::none, "rope");
  }

  void check_combinations() const {
    const Modes& modes = definition_->modes;
    const auto& dims = definition_->dims;
    const auto conflict = [&](std::string_view setting, std::string_view message) {
      reject_at(value_of(setting)->where(), message);
    };
    if (modes.kind == Kind::indexer && !dims.contains("top_k")) conflict("kind", "an indexer needs 'top_k'");
    if (modes.rope != Rope::none && dims.contains("pe_dim") && !dims.at("pe_dim").value.is(0)) {
      conflict("rope", "'rope' cannot be combined with 'pe_dim': pass q_pe and k_pe already rotated");
    }
    if (modes.kind == Kind::attention && definition_->formulas.sink && modes.normalize != Normalize::softmax) {
      conflict("sink", "'sink' needs normalize = softmax");
    }
    if (modes.kind == Kind::append && modes.absmax_scales) {
      const std::string objection = objection_to(computed_scales(*definition_));
      if (!objection.empty()) conflict("append_scales", objection);
    }
  }

  Definition* definition_;
  std::vector<Statement> statements_;
  Elaborator elaborator_;
  std::map<std::string_view, const Syntax*> written_;
  std::map<std::string_view, Syntax> overrides_;
  Kind written_kind_ = Kind::attention;
};

}  // namespace

std::shared_ptr<const Definition> check_spec(const std::string& name, std::string_view text,
                                             const Overrides& overrides) {
  auto definition = std::make_shared<Definition>();
  definition->overrides = overrides;
  Checker(*definition, parse_statements(definition->sources.emplace_back(name, text))).run();
  return definition;
}

std::string dim_objection(std::string_view name, std::int64_t value) {
  const std::int64_t least = name == "pe_dim" || name == "rope_dim" ? 0 : 1;
  const std::int64_t most = name.ends_with("_dim") ? 1024 : int32_max;
  if (value >= least && value <= most) return {};
  if (value < least && most == int32_max) return fmt::format("{} must be at least {}, but is {}", name, least, value);
  return fmt::format("{} must be from {} to {}, but is {}", name, least, most, value);
}

}  // namespace attnjit
