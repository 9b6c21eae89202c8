#include "generator/webgpu/hooks.h"

#include <algorithm>
#include <bit>

#include <fmt/ranges.h>

#include "generator/language/settings.h"
#include "generator/webgpu/dialect.h"
#include "support/errors.h"

namespace attnjit::webgpu {
namespace {

using Fields = std::vector<std::pair<std::string, Expr>>;

void add_unnamed(Fields& fields, const std::vector<Expr>& terms) {
  for (const Expr term : terms) {
    if (std::ranges::count(fields, term, &Fields::value_type::second) == 0)
      fields.emplace_back(fmt::format("term{}", fields.size()), term);
  }
}

const std::string& type_of(Expr expr) { return wgsl_dialect().types.at(expr->type); }

std::string function_text(std::string_view signature, std::string_view type, const ExprPrinter& printer,
                          std::string_view value) {
  return fmt::format("\nfn {} -> {} {{\n{}  return {};\n}}\n", signature, type, printer.lines(), value);
}

class HookPrinter {
 public:
  explicit HookPrinter(Source& source) : source_(&source), hooks_(source.context().hooks), graph_(*hooks_.graph) {
    const std::vector<Expr> per_key = {hooks_.score, hooks_.mask, hooks_.key_outer, hooks_.key_token,
                                       hooks_.key_mapped};
    sequence_ = {{"b", graph_.variable(Var::b)},  {"q_len", hooks_.q_len},       {"kv_len", hooks_.kv_len},
                 {"first_key", hooks_.first_key}, {"q_offset", hooks_.q_offset}, {"span_begin", hooks_.span_begin},
                 {"span_end", hooks_.span_end}};
    add_unnamed(sequence_, invariants(per_key, uses(Var::b), row_variables | uses(Var::k_idx, Var::s)));
    row_ = {{"h", graph_.variable(Var::h)}, {"q_idx", graph_.variable(Var::q_idx)}};
    add_unnamed(row_, invariants(per_key, row_variables, uses(Var::k_idx, Var::s)));
  }

  void print() {
    record("Sequence", "load_sequence(b: i32)", sequence_, Given::nothing);
    source_->add("\nvar<private> sequence: Sequence;\n");
    record("Row", "load_row(h: i32, q_idx: i32)", row_, Given::sequence);
    function("span_begin(b: i32)", hooks_.span_begin, Given::nothing);
    function("key_outer(k_idx: i32)", hooks_.key_outer, Given::sequence);
    function("key_token(k_idx: i32)", hooks_.key_token, Given::sequence);
    function("key_mapped(k_idx: i32)", hooks_.key_mapped, Given::sequence);
    function("k_scale(h: i32, k_idx: i32, d: i32)", hooks_.k_scale, Given::sequence);
    function("v_scale(h: i32, k_idx: i32, d: i32)", hooks_.v_scale, Given::sequence);
    function("scale(row: Row)", hooks_.scale, Given::row);
    function("score(row: Row, k_idx: i32, s: f32)", hooks_.score, Given::row);
    function("mask(row: Row, k_idx: i32)", hooks_.mask, Given::row);
    function("out_scale(row: Row, d: i32)", hooks_.out_scale, Given::row);
    if (hooks_.sink) function("sink(row: Row)", hooks_.sink, Given::row);
    if (hooks_.q_norm) {
      function("q_norm(d: i32)", hooks_.q_norm, Given::nothing);
      function("norm_eps()", hooks_.norm_eps, Given::nothing);
    }
    if (source_->context().problem.modes().rope != Rope::none) {
      function("rope_pos(row: Row)", hooks_.rope_pos, Given::row);
      add_rope_frequencies(*source_);
    }
    if (hooks_.keep) function("keep(row: Row, k_idx: i32)", hooks_.keep, Given::row);
    if (hooks_.list_length) {
      function("list_length()", hooks_.list_length, Given::nothing);
      function("listed_begin(h: i32, q_idx: i32, d: i32)", hooks_.listed_begin, Given::sequence);
      function("listed_end(h: i32, q_idx: i32, d: i32)", hooks_.listed_end, Given::sequence);
    }

    const MaskAnalysis& mask = source_->context().mask;
    source_->add("\nconst tile_empty = 0i;\nconst tile_partial = 1i;\nconst tile_full = 2i;\n");
    define("classify_tile(h_lo: i32, h_hi: i32, q_lo: i32, q_hi: i32, k_lo: i32, k_hi: i32)", "i32", Given::sequence,
           [&](ExprPrinter& printer) {
             const std::string any = Source::print(printer, mask.any_visible);
             return fmt::format("select(tile_empty, select(tile_partial, tile_full, {}), {})",
                                Source::print(printer, mask.all_visible), any);
           });
  }

 private:
  enum class Given : std::uint8_t { nothing, sequence, row };

  void define(std::string_view signature, std::string_view type, Given given,
              const std::function<std::string(ExprPrinter&)>& result) {
    ExprPrinter printer = source_->printer();
    const auto offer = [&](std::string_view record_name, const Fields& fields) {
      for (const auto& [field, expr] : fields) {
        if (!expr.constant()) printer.bind(expr, fmt::format("{}.{}", record_name, field));
      }
    };
    if (given >= Given::sequence) offer("sequence", sequence_);
    if (given == Given::row) offer("row", row_);
    const std::string value = result(printer);
    source_->add(function_text(signature, type, printer, value));
  }

  void function(std::string_view signature, Expr hook, Given given) {
    define(signature, type_of(hook), given, [&](ExprPrinter& printer) { return Source::print(printer, hook); });
  }

  void record(std::string_view type, std::string_view loader, const Fields& fields, Given given) {
    source_->add(fmt::format("\nstruct {} {{\n", type));
    for (const auto& [field, expr] : fields) source_->add(fmt::format("  {}: {},\n", field, type_of(expr)));
    source_->add("}\n");
    define(loader, type, given, [&](ExprPrinter& printer) {
      std::vector<std::string> values;
      for (const auto& field : fields) values.push_back(Source::print(printer, field.second));
      return fmt::format("{}({})", type, fmt::join(values, ", "));
    });
  }

  Source* source_;
  const Hooks& hooks_;
  Graph& graph_;
  Fields sequence_, row_;
};

}  // namespace

void add_function(Source& source, std::string_view signature, Expr hook) {
  ExprPrinter printer = source.printer();
  const std::string value = Source::print(printer, hook);
  source.add(function_text(signature, type_of(hook), printer, value));
}

/// A position multiplies the error of a GPU's `pow`, so frequencies that depend on `d` alone are worked out here.
void add_rope_frequencies(Source& source) {
  const Hooks& hooks = source.context().hooks;
  Graph& graph = *hooks.graph;
  constexpr std::string_view signature = "rope_freq(d: i32)";
  if (hooks.rope_freq.depends_on(~uses(Var::d))) return add_function(source, signature, hooks.rope_freq);
  std::vector<std::uint32_t> table;
  for (int pair = 0; pair < std::max(source.context().problem.geometry.rope_dim / 2, 1); ++pair) {
    const Expr frequency = graph.import(hooks.rope_freq, [&](Expr node, const std::vector<Expr>&) {
      return node.is(Var::d) ? graph.integer(pair) : Expr();
    });
    table.push_back(std::bit_cast<std::uint32_t>(static_cast<float>(frequency.constant().value())));
  }
  source.add(fmt::format("\nvar<private> frequencies: array<u32, {}> = array({:#x}u);\n", table.size(),
                         fmt::join(table, "u, ")));
  source.add(fmt::format("fn {} -> f32 {{ return from_bits(frequencies[d]); }}\n", signature));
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
  source.add_flag("is_sparse", modes.sparse);
  source.add_constant("listed_block", geometry.block);
  source.add_flag("uses_softmax", modes.normalize == Normalize::softmax);
  source.add_flag("score_can_hide", source.context().mask.score_can_hide);
  source.add_flag("has_sink", bool(hooks.sink));
  source.add_flag("has_q_norm", bool(hooks.q_norm));
  source.add_flag("has_k_scale", !hooks.k_scale.is(1));
  source.add_flag("has_v_scale", !hooks.v_scale.is(1));
  source.add_flag("has_lse", problem.has("lse"));
  HookPrinter(source).print();
}

void add_row_offset(Source& source, std::string_view name, const Operand& operand, const TensorAccess& access) {
  std::vector<std::string> strides;
  for (const Axis::Role role : {Axis::Role::outer, Axis::Role::token, Axis::Role::head}) {
    const int axis = operand.axis_of(role);
    strides.push_back(axis < 0 ? "0" : source.size(access.strides[static_cast<std::size_t>(axis)]));
  }
  source.add(fmt::format("\nfn {}_row(place: vec3i) -> i32 {{ return dot(place, vec3i({})); }}\n", name,
                         fmt::join(strides, ", ")));
}

void add_rows(Source& source, std::string_view name, Format format, int dim) {
  const Problem& problem = source.context().problem;
  const int index = problem.index_of(name);
  const Operand& operand = problem.operand(index);
  const TensorAccess& access = source.context().tensors[static_cast<std::size_t>(index)];
  const bool output = operand.use == Operand::Use::output;
  const std::size_t bytes = size_of(access.dtype);
  const bool vector = access.address.kind == Argument::Kind::tensor && operand.stride_class == StrideClass::aligned &&
                      dim % chunk_size == 0 && !is_block_format(format);

  const char* word = output && bytes == 2 ? "atomic<u32>" : "u32";
  Variables variables = source.bind(index, !vector ? word : bytes == 1 ? "vec2u" : "vec4u");
  if (!vector && !output) source.reader(index);
  if (!vector) variables["step"] = source.size(access.strides.back());
  variables.insert({{"format", std::string(name_of(format))},
                    {"dim", std::to_string(dim)},
                    {"payload", std::to_string(block_bytes(format) - 2)},
                    {"is_blocks", fmt::to_string(is_block_format(format))},
                    {"is_half", fmt::to_string(bytes == 2)},
                    {"is_f32_vector", fmt::to_string(vector && bytes == 4)},
                    {"is_half_vector", fmt::to_string(vector && bytes == 2)},
                    {"is_byte_vector", fmt::to_string(vector && bytes == 1)}});
  add_row_offset(source, name, operand, access);
  source.add_skeleton(output ? "store.wgsl" : "load.wgsl", std::move(variables));
}

void add_lse(Source& source) {
  const Context& context = source.context();
  const int index = context.problem.index_of("lse");
  add_row_offset(source, "lse", context.problem.operand(index), context.tensors[static_cast<std::size_t>(index)]);
  source.add(expand("fn store_lse(place: vec3i, bits: u32) { ${buffer}[${origin} + lse_row(place)] = bits; }",
                    source.bind(index)));
}

}  // namespace attnjit::webgpu
