#include "generator/cxx/hooks.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "generator/language/settings.h"
#include "support/errors.h"

namespace attnjit::cxx {
namespace {

using Fields = std::vector<std::pair<std::string, Expr>>;

void add_unnamed(Fields& fields, const std::vector<Expr>& terms) {
  for (const Expr term : terms) {
    if (std::ranges::count(fields, term, &Fields::value_type::second) == 0)
      fields.emplace_back(fmt::format("term{}", fields.size()), term);
  }
}

class HookPrinter {
 public:
  explicit HookPrinter(Source& source) : source_(&source), hooks_(source.context().hooks), graph_(*hooks_.graph) {
    const std::vector<Expr> per_key = {hooks_.score,     hooks_.mask,      hooks_.scale,
                                       hooks_.key_outer, hooks_.key_token, hooks_.key_mapped};
    sequence_ = {{"b", graph_.variable(Var::b)},  {"q_len", hooks_.q_len},       {"kv_len", hooks_.kv_len},
                 {"first_key", hooks_.first_key}, {"q_offset", hooks_.q_offset}, {"span_begin", hooks_.span_begin},
                 {"span_end", hooks_.span_end}};
    add_unnamed(sequence_, invariants(per_key, uses(Var::b), row_variables | uses(Var::k_idx, Var::s)));
    row_ = {{"h", graph_.variable(Var::h)}, {"q_idx", graph_.variable(Var::q_idx)}};
    add_unnamed(row_, invariants(per_key, row_variables, uses(Var::k_idx, Var::s)));
  }

  void print() {
    record("Sequence", "load_sequence", "int b", sequence_, Given::nothing);
    record("Row", "load_row", "int h, int q_idx", row_, Given::sequence);
    function("span_begin", "int b", hooks_.span_begin, Given::nothing);
    function("key_outer", "int k_idx", hooks_.key_outer, Given::sequence);
    function("key_token", "int k_idx", hooks_.key_token, Given::sequence);
    function("key_mapped", "int k_idx", hooks_.key_mapped, Given::sequence);
    function("k_scale", "int h, int k_idx, int d", hooks_.k_scale, Given::sequence);
    function("v_scale", "int h, int k_idx, int d", hooks_.v_scale, Given::sequence);
    function("scale", "", hooks_.scale, Given::row);
    function("score", "int k_idx, float s", hooks_.score, Given::row);
    function("mask", "int k_idx", hooks_.mask, Given::row);
    function("out_scale", "int d", hooks_.out_scale, Given::row);
    // A skeleton names every hook, but an idle one may read tensors that were not passed.
    const bool rope = source_->context().problem.modes().rope != Rope::none;
    const auto if_used = [&](bool used, Expr hook) { return used ? hook : graph_.real(0); };
    function("sink", "", if_used(bool(hooks_.sink), hooks_.sink), Given::row);
    function("q_norm", "int d", if_used(bool(hooks_.q_norm), hooks_.q_norm), Given::nothing);
    function("norm_eps", "", if_used(bool(hooks_.q_norm), hooks_.norm_eps), Given::nothing);
    function("rope_freq", "int d", if_used(rope, hooks_.rope_freq), Given::nothing);
    function("rope_pos", "", if_used(rope, hooks_.rope_pos), Given::row);

    const auto if_listed = [&](Expr hook) { return hook ? hook : graph_.integer(0); };
    function("list_length", "", if_listed(hooks_.list_length), Given::nothing);
    function("listed_begin", "int h, int q_idx, int d", if_listed(hooks_.listed_begin), Given::sequence);
    function("listed_end", "int h, int q_idx, int d", if_listed(hooks_.listed_end), Given::sequence);

    const MaskAnalysis& mask = source_->context().mask;
    define("TileClass", "classify_tile", "int h_lo, int h_hi, int q_lo, int q_hi, int k_lo, int k_hi", Given::sequence,
           [&](ExprPrinter& printer) {
             const std::string any = printer.print(mask.any_visible);
             return fmt::format("!{} ? TileClass::empty : {} ? TileClass::full : TileClass::partial", any,
                                printer.print(mask.all_visible));
           });
  }

 private:
  enum class Given : std::uint8_t { nothing, sequence, row };

  void define(std::string_view type, std::string_view name, std::string_view parameters, Given given,
              const std::function<std::string(ExprPrinter&)>& result) {
    ExprPrinter printer = source_->printer();
    std::vector<std::string> signature;
    const auto offer = [&](std::string_view record_type, std::string_view record_name, const Fields& fields) {
      const std::string reference = fmt::format(fmt::runtime(source_->language().reference), record_type);
      signature.push_back(fmt::format("{} {}", reference, record_name));
      for (const auto& [field, expr] : fields) {
        if (!expr.constant()) printer.bind(expr, fmt::format("{}.{}", record_name, field));
      }
    };
    if (given >= Given::sequence) offer("Sequence", "sequence", sequence_);
    if (given == Given::row) offer("Row", "row", row_);
    if (!parameters.empty()) signature.emplace_back(parameters);
    const std::string value = result(printer);
    source_->add("\n");
    source_->add_function(type, name, fmt::to_string(fmt::join(signature, ", ")), value, printer.lines());
  }

  void function(std::string_view name, std::string_view parameters, Expr hook, Given given) {
    define(name_of(hook->type), name, parameters, given, [&](ExprPrinter& printer) { return printer.print(hook); });
  }

  void record(std::string_view type, std::string_view loader, std::string_view parameters, const Fields& fields,
              Given given) {
    source_->add(fmt::format("\nstruct {} {{\n", type));
    for (const auto& [field, expr] : fields) source_->add(fmt::format("  {} {};\n", name_of(expr->type), field));
    source_->add("};\n");
    define(type, loader, parameters, given, [&](ExprPrinter& printer) {
      std::string values;
      for (const auto& field : fields) values += (values.empty() ? "" : ", ") + printer.print(field.second);
      return "{" + values + "}";
    });
  }

  Source* source_;
  const Hooks& hooks_;
  Graph& graph_;
  Fields sequence_, row_;
};

}  // namespace

void add_rows(Source& source, std::string_view accessor, std::string_view name, Format format) {
  const Problem& problem = source.context().problem;
  const Language& language = source.language();
  const bool aligned = problem.has(name) && problem.operand(name).stride_class == StrideClass::aligned;
  const std::string type = fmt::format(fmt::runtime(language.rows), format_type(format), aligned);
  std::string fields;
  if (problem.has(name)) {
    const int index = problem.index_of(name);
    fields = fmt::format("reinterpret_cast<{}>({})",
                         fmt::format(fmt::runtime(language.pointer), format_type(format) + "::Stored"),
                         source.word({Argument::Kind::tensor, index}));
    for (const Axis::Role role : {Axis::Role::outer, Axis::Role::token, Axis::Role::head, Axis::Role::element}) {
      const int axis = problem.operand(index).axis_of(role);
      if (role == Axis::Role::element && aligned) {
        fields += ", 1";
      } else {
        fields += ", " + (axis < 0 ? "0" : source.size(Size::stride(index, axis)));
      }
    }
  }
  source.add_function(type, fmt::format("{}_rows", accessor), "", "{" + fields + "}");
}

void add_hooks(Source& source) {
  const Problem& problem = source.context().problem;
  const Hooks& hooks = source.context().hooks;
  const Geometry& geometry = problem.geometry;
  const Modes& modes = problem.modes();
  source.add_constant("heads", geometry.heads);
  source.add_constant("group", geometry.group());
  source.add_constant("head_dim", geometry.head_dim);
  source.add_constant("value_dim", geometry.value_dim);
  source.add_constant("pe_dim", geometry.pe_dim);
  source.add_constant("rope_pairs", modes.rope == Rope::none ? 0 : geometry.rope_dim / 2);
  source.add_flag("rope_is_interleaved", modes.rope == Rope::interleaved);
  source.add_flag("ragged_queries", modes.q_layout == Layout::ragged);
  source.add_flag("is_paged", modes.kv_layout == Layout::paged);
  source.add_flag("is_sparse", modes.sparse);
  source.add_constant("listed_block", geometry.block);
  source.add_flag("value_is_key", modes.value_is_key);
  source.add_flag("uses_softmax", modes.normalize == Normalize::softmax);
  // Only a modest, constant scale may be merged with log2(e), and the score then go unclamped.
  const double scale = hooks.scale.constant().value_or(0);
  source.add_flag("score_is_plain",
                  modes.normalize == Normalize::softmax && hooks.score.is(Var::s) && scale > 0 && scale <= 16);
  source.add_flag("has_sink", bool(hooks.sink));
  source.add_flag("has_q_norm", bool(hooks.q_norm));
  source.add_flag("has_lse", problem.has("lse"));
  source.add(fmt::format("using OutFormat = {};\n\n", format_type(problem.out_format)));
  for (const char* name : {"q", "q_pe", "k_pe"}) add_rows(source, name, name, problem.dtype);
  add_rows(source, "k", "k", problem.k_format);
  add_rows(source, "v", modes.value_is_key ? "k" : "v", problem.v_format);
  add_rows(source, "out", "out", problem.out_format);
  add_rows(source, "lse", "lse", Format::f32);
  HookPrinter(source).print();
}

}  // namespace attnjit::cxx
