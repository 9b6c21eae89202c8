#include "generator/cuda/staged_terms.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "generator/analysis/linear.h"
#include "generator/expr/operators.h"
#include "generator/gpu/cxx_source.h"
#include "generator/gpu/hooks.h"
#include "generator/kernel/order_knobs.h"
#include "support/arithmetic.h"
#include "support/elements.h"

namespace attnjit::cuda {
namespace {

using Kind = StagedTerm::Kind;
using Use = StagedTerm::Use;

constexpr Uses key = uses(Var::k_idx);
/// Beyond these, terms are computed where they are used.
constexpr std::size_t most_terms = 4;
constexpr int table_entries = 2048;

bool is_scale(const StagedTerm& term) { return term.use == Use::key_scale || term.use == Use::value_scale; }

void find_strips(const Problem& problem, Expr hook, Use use, std::vector<StagedTerm>& terms) {
  const auto is_tabulated = [&](Expr node) { return std::ranges::count(terms, node, &StagedTerm::expr) != 0; };
  for (const Expr node : schedule({hook}, [&](Expr each) { return use == Use::score && is_tabulated(each); })) {
    if (!axis_of_keys(node) || !node.depends_on(uses(Var::q_idx)) || node.depends_on(uses(Var::s))) continue;
    const DType dtype = problem.operand(node->index).dtype;
    if (size_of(dtype) <= 4 && dtype != DType::u32)
      terms.push_back({node, Kind::strip, use, static_cast<int>(size_of(dtype))});
  }
}

std::vector<StagedTerm> find_terms(const Problem& problem, const Hooks& hooks) {
  std::vector<StagedTerm> terms;
  const auto tabulate = [&](const std::vector<Expr>& found, Kind kind) {
    for (const Expr term : found) {
      if (term.depends_on(key) && is_costly(term))
        terms.push_back({term, kind, Use::score, 4, term.depends_on(uses(Var::h))});
    }
  };
  tabulate(invariants({hooks.score}, key, uses(Var::q_idx, Var::s)), Kind::by_key);
  // A sparse list's keys are in any order.
  if (!problem.modes().sparse) {
    std::vector<Expr> distances = distance_terms(hooks, hooks.score);
    std::erase_if(distances, [](Expr term) { return !term.depends_on(uses(Var::q_idx)); });
    tabulate(distances, Kind::by_distance);
    find_strips(problem, hooks.score, Use::score, terms);
    find_strips(problem, hooks.mask, Use::mask, terms);
  }
  if (terms.size() > most_terms) terms.resize(most_terms);

  // The scale of a missing key may be NaN.
  const Expr k_idx = hooks.graph->variable(Var::k_idx);
  const Expr exists = (hooks.first_key <= k_idx) & (k_idx < hooks.kv_len) & hooks.key_mapped;
  for (const auto& [scale, use] : {std::pair{hooks.k_scale, Use::key_scale}, {hooks.v_scale, Use::value_scale}}) {
    if (scale.depends_on(key)) terms.push_back({select(exists, scale, scale.like(0)), Kind::by_key, use});
  }
  return terms;
}

struct Survey {
  explicit Survey(const Problem& problem) : hooks(problem), terms(find_terms(problem, hooks)) {}

  bool has_terms_of_hooks() const { return !std::ranges::all_of(terms, is_scale); }

  Hooks hooks;
  std::vector<StagedTerm> terms;
};

void add_strip_members(gpu::Source& source, const StagedTerm& term, const gpu::Parameters& pair) {
  const Expr load = term.expr;
  const std::size_t axis = axis_of_keys(load).value();
  const TensorAccess& access = source.context().tensor(load->index);
  source.add_constant("element_bytes", term.element_bytes);
  source.add_function("const u8*", "address", pair, [&](ExprPrinter& printer) {
    std::vector<std::string> indices;
    for (const Expr index : load->args) indices.push_back(printer.print(index));
    return fmt::format("{} + ({}) * element_bytes", source.word(access.address),
                       source.offset_in(load->index, indices));
  });
  source.add_hook("index", pair, load->args[axis]);
  source.add_size("extent", access.extents[axis]);
  source.add_size("stride", access.strides[axis]);
  const std::string decoded = load->type == Type::boolean   ? "bits != 0"
                              : load->type == Type::integer ? fmt::format("{}(bits)", name_of(access.dtype))
                              : access.dtype == DType::f32
                                  ? "bits_as_float(bits)"
                                  : gpu::format_type(float_format(access.dtype)) + "::to_float(bits)";
  source.add_function(source.type_name(load->type), "decode", {"u32 bits"}, decoded);
}

}  // namespace

void Staging::add_knob(const Request& request, std::vector<Knob>& knobs) {
  if (request.analysis<Survey>().has_terms_of_hooks()) knobs.push_back({"stage_terms", {1, 0}, 1, 0});
}

Staging::Staging(const Request& request, const Config& config, const StagingShape& shape, FoldedScales folded)
    : shape_(shape), folded_(folded) {
  const auto& survey = request.analysis<Survey>();
  // In a token order, neighbouring places are not neighbouring keys.
  const bool can_stage = survey.has_terms_of_hooks() && !has_token_order(config);
  stages_hooks_ = can_stage && config["stage_terms"] != 0;
  leaves_terms_ = can_stage && !stages_hooks_;
  terms_ = chosen(survey.terms);
  const int heads = std::ranges::any_of(terms_, &StagedTerm::has_head) ? shape.rows.heads : 1;
  table_keys_ = std::max((table_entries / heads - shape.rows.tokens) / shape.tile_keys, 1) * shape.tile_keys;
}

std::vector<StagedTerm> Staging::chosen(std::vector<StagedTerm> terms) const {
  std::erase_if(terms, [&](const StagedTerm& term) {
    return !(term.use == Use::key_scale ? folded_.keys : term.use == Use::value_scale ? folded_.values : stages_hooks_);
  });
  return terms;
}

/// In bytes. A table's is such that the heads that a warp reads together lie in different banks.
int Staging::pitch_of(const StagedTerm& term) const {
  if (term.kind == Kind::strip) return static_cast<int>(round_up(shape_.warp_keys * term.element_bytes, 64));
  const int entries = table_keys_ + (term.kind == Kind::by_distance ? shape_.rows.tokens - 1 : 0);
  return static_cast<int>(round_up(entries, 32) + 8) * 4;
}

int Staging::bytes_of(const StagedTerm& term) const {
  const int rows = term.kind == Kind::strip ? shape_.warp_rows : term.has_head ? shape_.rows.heads : 1;
  return static_cast<int>(round_up(std::int64_t{pitch_of(term)} * rows, 128));
}

int Staging::copies_of(const StagedTerm& term) const { return term.kind == Kind::strip ? shape_.warps : shape_.groups; }

int Staging::bytes() const {
  int sum = 0;
  for (const StagedTerm& term : terms_) sum += copies_of(term) * bytes_of(term);
  return sum;
}

void Staging::add_names(gpu::Source& source) const {
  const Hooks& hooks = source.context().hooks;
  const gpu::Record sequence = gpu::sequence_record(hooks);
  const gpu::Parameters pair{{&sequence}, {Var::h, Var::q_idx, Var::k_idx}};
  std::array<gpu::Record, 3> records = {
      {{"ScoreTerms", "score_terms", {}}, {"MaskTerms", "mask_terms", {}}, {"ValueTerms", "value_terms", {}}}};
  std::array<std::vector<std::string>, 3> names;
  Expr key_factor;
  int offset = 0;
  int number = 0;
  const std::vector<StagedTerm> terms = terms_.empty() ? terms_ : chosen(find_terms(source.problem(), hooks));
  for (const StagedTerm& term : terms) {
    const std::size_t set = term.use == Use::mask ? 1 : term.use == Use::value_scale ? 2 : 0;
    if (term.use == Use::key_scale) key_factor = term.expr;
    records[set].fields.emplace_back(fmt::format("term{}", number), term.expr);
    source.add_struct(names[set].emplace_back(fmt::format("Term{}", number++)), [&] {
      source.add_flag("is_strip", term.kind == Kind::strip);
      source.add_constant("offset", offset);
      source.add_constant("bytes", bytes_of(term));
      if (term.kind == Kind::strip) return add_strip_members(source, term, pair);
      source.add_constant("pitch", pitch_of(term));
      source.add_flag("is_by_distance", term.kind == Kind::by_distance);
      source.add_flag("has_head", term.has_head);
      source.add(fmt::format("using Value = {};\n", source.type_name(term.expr->type)));
      source.add_hook("value", pair, term.expr);
    });
    offset += copies_of(term) * bytes_of(term);
  }
  source.add("template <class... Terms>\nstruct TermList {};\n");
  for (std::size_t set = 0; set < records.size(); ++set) {
    source.declare_record(records[set]);
    source.add(fmt::format("using {}List = TermList<{}>;\n", records[set].type, fmt::join(names[set], ", ")));
  }
  source.add_constant("staged_bytes", offset);
  source.add_constant("table_keys", table_keys_);
  source.add_constant("table_threads", 32 * shape_.warps / shape_.groups);
  source.add_constant("first_scoring_thread", shape_.first_thread);
  source.add_flag("folds_head_k_scale", folded_.keys && !hooks.k_scale.is(1) && !key_factor);
  source.add_flag("folds_head_v_scale", folded_.values && !hooks.v_scale.is(1) && names[2].empty());
  gpu::add_logit_hooks(source, records.data(), key_factor);
  gpu::add_mask_key_hooks(source, records[1]);
}

}  // namespace attnjit::cuda
