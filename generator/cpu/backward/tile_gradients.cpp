// The five products of the backward pass, for one query tile and one key tile at a time:
//
//   S = Q·Kᵀ,  dP = dO·Vᵀ,  dQ += dS·K      a panel of query rows in the lanes, as in the forward pass
//   dV += Pᵀ·dO,  dK += dSᵀ·Q               a panel of a head's elements in the lanes, summed over all the tile's rows
//
// Under softmax, P = exp(score - lse) and the score's gradient is P * (dP - D). The derived hooks turn that into dS.

#include "generator/cpu/backward/tile_gradients.h"

#include <optional>

#include "generator/cpu/attention/queries.h"
#include "generator/cpu/attention/staged_terms.h"
#include "generator/cpu/backward/query_tile.h"
#include "generator/cpu/backward/row_sums.h"
#include "generator/cpu/numerics.h"

namespace attnjit::cpu {
namespace {

std::vector<Expr> hooks_of_pairs(const Hooks& hooks, const GradientHooks& gradients) {
  std::vector<Expr> all = {gradients.score, gradients.grad_product, hooks.mask, hooks.kept};
  if (!hooks.out_scale.depends_on(uses(Var::d))) all.push_back(hooks.out_scale);
  for (const auto& [load, gradient] : gradients.of_score) {
    all.push_back(gradient);
    all.insert(all.end(), load->args.begin(), load->args.end());
  }
  return all;
}

class TileGradients {
 public:
  TileGradients(Kernel& kernel, const BackwardPass& pass, Pointer key_sums,
                const TensorGradients::StrandSums& tensor_sums, const Wavefront::Visit& visit)
      : kernel_(kernel),
        hooks_(kernel.hooks()),
        geometry_(kernel.problem().geometry),
        pass_(pass),
        needs_(pass.needs),
        item_(visit.item),
        products_(pass.blocking.products),
        panel_rows_(pass.blocking.by_rows.rows),
        tile_keys_(pass.blocking.tile_keys),
        by_rows_(kernel, products_, pass.blocking.by_rows),
        by_elements_(kernel, products_, pass.blocking.by_elements),
        walk_(kernel, item_, tile_keys_),
        key_sums_(std::move(key_sums)),
        scatter_(kernel, tensor_sums),
        tile_(kernel, item_, pass.blocking, needs_),
        row_terms_(kernel, Along::keys, hooks_of_pairs(hooks_, pass.gradients), pass.blocking.padded_rows),
        staged_(kernel, item_, tile_keys_, pass.blocking.padded_rows, pass.gradients.score,
                {pass.gradients.score, hooks_.mask, hooks_.kept}),
        k_(by_rows_.reserve_bt(tile_keys_, dot_length(geometry_))),
        v_(by_rows_.reserve_bt(tile_keys_, geometry_.value_dim)),
        scores_(kernel.floats(tile_keys_ + pass.blocking.by_rows.columns, panel_rows_)),
        grad_scores_(kernel.floats(tile_keys_ + pass.blocking.by_rows.columns, panel_rows_)),
        weights_by_key_(by_elements_.reserve_bt(tile_keys_, pass.blocking.padded_rows)),
        grad_scores_by_key_(by_elements_.reserve_bt(tile_keys_, pass.blocking.padded_rows)),
        key_products_(kernel.floats(tile_keys_ + pass.blocking.by_elements.columns, pass.blocking.by_elements.rows)) {
    const auto sum_along_keys = [&](int dim, const PackedTile& same_rows) {
      const PackedTile operand = by_rows_.reserve_b(tile_keys_, dim, &same_rows);
      return SumAlongKeys{operand,
                          RowSums(kernel, pass.program, pass.blocking, pass.wavefront, visit, operand.columns)};
    };
    if (needs_.grad_q) grad_q_.emplace(sum_along_keys(dot_length(geometry_), k_));
    if (needs_.out) out_.emplace(sum_along_keys(geometry_.value_dim, v_));
  }

  void run(const Wavefront::Visit& visit) const {
    const Span tiles = walk_.visible_part(visit.key_tiles);
    const Value has_pairs = (tiles.begin < tiles.end) & needs_.any_pairs();
    kernel_.when(has_pairs | (visit.is_last & !pass_.gradients.of_sink.empty()), [&] { tile_.load(); });
    if (needs_.any_pairs()) {
      kernel_.when(has_pairs, [&] {
        kernel_.loop(0, tile_.padded_rows(), lanes(),
                     [&](const Value& r) { row_terms_.store(item_.row(r.ramp(lanes())).scope, r); });
        walk_.walk(tiles, [&](const KeyList& keys, const KeyList& upcoming) { accumulate(keys, upcoming); });
      });
    }
    kernel_.when(visit.is_last, [&] {
      if (grad_q_) write_grad_q(grad_q_->sums);
      if (out_) add_out_scale_gradients(out_->sums);
      if (!pass_.gradients.of_sink.empty()) add_sink_gradients();
    });
  }

 private:
  /// A product AB whose B is K or V.
  struct SumAlongKeys {
    PackedTile operand;
    RowSums sums;
  };

  /// A panel of rows, and the places in the key list that it sees some of.
  struct Panel {
    Value first_row;
    Span keys;
    Value is_partial;
  };

  int lanes() const { return kernel_.lanes(); }

  void pack(const KeyList& keys) const {
    const std::vector<RowSource> k = walk_.sources(walk_.key_caches(), keys);
    const std::vector<RowSource> v = walk_.sources({walk_.value_cache()}, keys);
    std::vector<TilePacking> tiles = {{k_, k}};
    if (needs_.grad_weights || out_) tiles.push_back({v_, v});
    if (grad_q_ && !grad_q_->operand.is_view) tiles.push_back({grad_q_->operand, k});
    if (out_ && !out_->operand.is_view) tiles.push_back({out_->operand, v});
    products_.pack_tiles(kernel_, keys.count, tiles, [&](const Value& key) { walk_.prefetch(keys, key); });
    staged_.stage_tile(keys);
  }

  /// The part of `keys` that these queries may see, which is empty if they see none.
  Panel panel_of(const Value& first_row, const Range& queries, const KeyList& list, const Span& keys) const {
    const Value tile_class =
        select(queries.lo <= queries.hi, walk_.classify(queries, list, keys), int{TileWalk::empty});
    const Value is_partial = equal(tile_class, int{TileWalk::partial});
    Variable begin = kernel_.variable(kernel_.coerce(keys.begin, {}));
    Variable end = kernel_.variable(select(tile_class > int{TileWalk::empty}, keys.end, keys.begin));
    kernel_.when(is_partial, [&] { walk_.trim(queries, list, begin, end); });
    return {first_row, {begin, end}, is_partial};
  }

  void accumulate(const KeyList& keys, const KeyList& upcoming) const {
    pack(keys);
    const Span seen = panel_of(0, item_.queries, keys, {0, keys.count}).keys;
    kernel_.when(seen.begin < seen.end, [&] {
      const Value panels = ceil_div(item_.rows, panel_rows_);
      const Value share = ceil_div(upcoming.count, panels);
      const auto prefetch = [&](const Value& key) { walk_.prefetch(upcoming, key); };
      kernel_.loop(panels, [&](const Value& number) {
        const Value first_row = number * panel_rows_;
        const Panel panel = panel_of(first_row, item_.queries_of(first_row, panel_rows_), keys, seen);
        kernel_.when((seen.begin < panel.keys.begin) | (panel.keys.end < seen.end), [&] { hide(first_row, seen); });
        const Prefetches prefetches = {{{number * share, min((number + 1) * share, upcoming.count)}, prefetch}};
        kernel_.when(panel.keys.begin < panel.keys.end, [&] { accumulate_panel(keys, panel, prefetches); });
      });
      add_key_gradients(keys, seen, KeyGradients::Of::values, tile_.grad_out, weights_by_key_);
      add_key_gradients(keys, seen, KeyGradients::Of::keys, tile_.queries, grad_scores_by_key_);
    });
  }

  void store_by_key(const PackedTile& tile, const Value& key, const Value& r, const Value& terms) const {
    products_.pack_terms(tile.words + key * tile.pitch, r, terms);
  }

  /// dK and dV sum over all rows, also where a panel skips some keys.
  void hide(const Value& first_row, const Span& keys) const {
    kernel_.loop(keys.begin, keys.end, 1, [&](const Value& key) {
      for (int lane = 0; lane < panel_rows_; lane += lanes()) {
        if (needs_.grad_v) store_by_key(weights_by_key_, key, first_row + lane, kernel_.splat(0));
        if (needs_.grad_k) store_by_key(grad_scores_by_key_, key, first_row + lane, kernel_.splat(0));
      }
    });
  }

  void accumulate_panel(const KeyList& keys, const Panel& panel, const Prefetches& prefetches) const {
    by_rows_.multiply_abt(tile_.queries.rows(panel.first_row), k_, scores_, panel.keys, prefetches);
    if (needs_.grad_weights)
      by_rows_.multiply_abt(tile_.grad_out.rows(panel.first_row), v_, grad_scores_, panel.keys, {});
    kernel_.loop(0, panel_rows_, lanes(), [&](const Value& lane) {
      kernel_.when(
          panel.is_partial, [&] { differentiate_pairs(keys, panel, lane, true); },
          [&] { differentiate_pairs(keys, panel, lane, false); });
    });
    const auto add_along_keys = [&](const Pointer& a, const SumAlongKeys& product) {
      kernel_.loop(0, panel_rows_, lanes(), [&](const Value& lane) {
        products_.pack_columns(kernel_, a + lane, panel_rows_, panel.keys, 0,
                               [](const Value& vector, const Value& /*key*/) { return vector; });
      });
      by_rows_.add_ab(a, product.operand, product.sums.panel(panel.first_row), panel.keys, {});
    };
    if (grad_q_) add_along_keys(grad_scores_, *grad_q_);
    if (out_) add_along_keys(scores_, *out_);
  }

  /// Turns one vector of rows' S into P, and their dP into dS.
  void differentiate_pairs(const KeyList& keys, const Panel& panel, const Value& lane, bool is_masked) const {
    const GradientHooks& gradients = pass_.gradients;
    const bool is_softmax = kernel_.problem().modes().normalize == Normalize::softmax;
    const Value r = panel.first_row + lane;
    const Scope rows = row_terms_.load(item_.scope, r);
    const Value out_scale = products_.deferred_scale(rows, hooks_.out_scale);
    const Value offset = (tile_.offsets + r).load(lanes());
    const Value delta = (tile_.deltas + r).load(lanes());
    const Value has_gradient = ~equal(offset, infinity);
    const auto pair_at = [&](const Value& key) {
      return staged_.at(rows, keys, r, key).with(Var::s, (scores_ + lane + key * panel_rows_).load(lanes()));
    };
    staged_.stage_rows(keys, r, panel.keys, {gradients.score, is_masked ? hooks_.mask : gradients.score});
    std::vector<GradientRun> runs;
    runs.reserve(gradients.of_score.size());
    for (const Adjoint& adjoint : gradients.of_score)
      runs.emplace_back(kernel_, scatter_, adjoint, pair_at(panel.keys.begin));

    kernel_.loop(panel.keys.begin, panel.keys.end, 1, [&](const Value& key) {
      const Value at = lane + key * panel_rows_;
      Scope pair = pair_at(key);
      pair.hoist({gradients.score, hooks_.kept});
      const Value score = pair(gradients.score).broadcast(lanes());
      const Value kept = pair(hooks_.kept);
      Value counts = is_masked ? has_gradient & pair(hooks_.mask) : has_gradient;
      if (!is_softmax) counts = counts & kept;
      if (is_softmax && !hooks_.score.is(Var::s)) counts = counts & ~(score < hiding_score);
      // The score may round otherwise than it did on the way to `lse`.
      const Value weight = is_softmax ? exp_of_negative(min(0, score - offset)) : score - offset;
      if (needs_.grad_v) store_by_key(weights_by_key_, key, r, select(counts & kept, weight * out_scale, 0));
      if (out_) (scores_ + at).store(select(counts & kept, weight, 0));
      if (!needs_.grad_weights) return;

      const Value grad_weight = select(kept, (grad_scores_ + at).load(lanes()) * out_scale, 0);
      pair = pair.with(Var::grad, is_softmax ? weight * (grad_weight - delta) : grad_weight - offset);
      const Value grad_product = select(counts, pair(gradients.grad_product), 0);
      if (grad_q_) (grad_scores_ + at).store(grad_product);
      if (needs_.grad_k) store_by_key(grad_scores_by_key_, key, r, grad_product);
      for (GradientRun& run : runs) run.add(pair, counts);
    });
    for (GradientRun& run : runs) run.flush();
  }

  /// A register block may reach beyond the keys, into another thread's sums, so the product is made apart from them.
  void add_key_gradients(const KeyList& keys, const Span& seen, KeyGradients::Of of, const RowOperand& a,
                         const PackedTile& b) const {
    if (pass_.keys.panels(of) == 0) return;
    const int width = pass_.blocking.by_elements.rows;
    const Value words = tile_.padded_rows() / products_.terms_per_word();
    kernel_.loop(pass_.keys.panels(of), [&](const Value& panel) {
      const Pointer sums =
          pass_.keys.panel(kernel_, key_sums_, of, panel, item_.scope.with(Var::k_idx, keys.k_idx.load()));
      const auto prefetch = [&](const Value& key) {
        for (int d = 0; d < width; d += cache_line / 4) (sums + key * width + d).prefetch();
      };
      by_elements_.multiply_abt(a.elements(panel), b, key_products_, seen, words, {{seen, prefetch}});
      kernel_.loop(seen.begin * width, seen.end * width, lanes(), [&](const Value& i) {
        (sums + i).update(lanes(), [&](const Value& sum) { return sum + (key_products_ + i).load(lanes()); });
      });
    });
  }

  void write_grad_q(const RowSums& sums) const {
    const auto tokens_ahead = attnjit::ceil_div(8, item_.tile.heads);
    sums.for_rows([&](const Row& row, const Pointer& gradient) {
      const auto write = [&](std::string_view name, int first, int dim) {
        if (!kernel_.problem().has(name)) return;
        const RowLayout layout(kernel_, name, kernel_.problem().dtype);
        const Pointer target = layout.row(item_.b, row.token, row.head);
        layout.prefetch(layout.row(item_.b, row.token + tokens_ahead, row.head), dim);
        kernel_.for_vectors(
            dim, [&](const Value& d, int count) { layout.store(target, d, (gradient + first + d).load(count)); });
      };
      write("grad_q", 0, geometry_.head_dim);
      write("grad_q_pe", geometry_.head_dim, geometry_.pe_dim);
    });
  }

  void add_out_scale_gradients(const RowSums& sums) const {
    const RowLayout grad_out(kernel_, "grad_out", kernel_.problem().out_format);
    sums.for_rows([&](const Row& row, const Pointer& out) {
      kernel_.when(row.active, [&] {
        const Pointer given = grad_out.row(item_.b, row.token, row.head);
        kernel_.for_vectors(geometry_.value_dim, [&](const Value& d, int count) {
          const Value unscaled = (out + d).load(count);
          const Scope elements = row.scope.with(Var::d, d.to(Scalar::i32).ramp(count));
          const Scope scope = elements.with(Var::grad, unscaled * grad_out.load(given, d, count));
          scatter_.add(pass_.gradients.of_out_scale, scope, ~equal(unscaled, 0));
        });
      });
    });
  }

  void add_sink_gradients() const {
    kernel_.loop(item_.rows, [&](const Value& r) {
      const Value lse = tile_.lse[r];
      kernel_.when(~equal(lse, -infinity), [&] {
        const Scope row = item_.row(r).scope;
        const Value weight = exp_of_negative(min(0, row(hooks_.sink) - lse));
        const Scope scope = row.with(Var::grad, 0 - weight * tile_.deltas[r]);
        scatter_.add(pass_.gradients.of_sink, scope, ~equal(weight, 0));
      });
    });
  }

  Kernel& kernel_;
  const Hooks& hooks_;
  const Geometry& geometry_;
  const BackwardPass& pass_;
  const Needs& needs_;
  const WorkItem& item_;
  const Products& products_;
  int panel_rows_, tile_keys_;
  PanelProducts by_rows_, by_elements_;
  KeyWalk walk_;
  Pointer key_sums_;
  Scatter scatter_;
  QueryTile tile_;
  HoistedTerms row_terms_;
  StagedTerms staged_;
  PackedTile k_, v_;
  Pointer scores_, grad_scores_;                    ///< Of one panel: S and then P; dP and then dS.
  PackedTile weights_by_key_, grad_scores_by_key_;  ///< Pᵀ and dSᵀ, of all panels.
  Pointer key_products_;
  std::optional<SumAlongKeys> grad_q_, out_;
};

}  // namespace

void add_block_gradients(Kernel& kernel, const BackwardPass& pass, const Wavefront::Block& block) {
  const TensorGradients::StrandSums tensor_sums = pass.tensors.sums_of(kernel, block.strand);
  pass.keys.for_block(kernel, block, [&](const Pointer& key_sums) {
    pass.wavefront.for_tiles(kernel, block, [&](const Wavefront::Visit& visit) {
      TileGradients(kernel, pass, key_sums, tensor_sums, visit).run(visit);
    });
  });
}

}  // namespace attnjit::cpu
