#include "generator/cpu/backward/wavefront.h"

namespace attnjit::cpu {
namespace {

constexpr int most_chunks = 64;
/// The order in which a tensor's gradient is summed follows the strands. So with one, they are planned for this many
/// threads, whatever the device has.
constexpr int nominal_workers = 16;
constexpr int most_sequence_strands = 256;

}  // namespace

Wavefront::Wavefront(const Context& context, const BackwardBlocking& blocking, const TensorSums& tensors)
    : tile_(blocking.tile), tile_keys_(blocking.tile_keys) {
  const bool is_ragged = context.problem.modes().q_layout == Layout::ragged;
  const int kv_heads = context.problem.geometry.kv_heads;
  sequences_ = is_ragged ? max(Size(Symbol::batch), 1) : Symbol::batch;  // Rows in no sequence need a writer too.
  const Size sequences = tensors.empty() ? sequences_ : min(sequences_, most_sequence_strands);
  const Size chunks = max(min(min(Size(Symbol::q_tokens), Symbol::kv_tokens) / blocking.least_chunk, most_chunks), 1);
  most_strands_ = sequences * chunks * kv_heads;
  strands_[by_head] = tensors.affordable(by_head, kv_heads, 1);
  strands_[by_sequence] = tensors.affordable(by_sequence, sequences, strands_[by_head]);

  // One sequence may hold nearly all of a ragged batch. On average, a round has half as many blocks as chunks.
  constexpr std::int64_t items_per_worker = 4;
  const std::int64_t workers = tensors.empty() ? context.target.workers : nominal_workers;
  const Size items = workers > 1 ? items_per_worker * workers : 1;
  const Size unchunked = max(strands_[by_head] * (is_ragged ? 1 : strands_[by_sequence]), 1);
  const Size wanted = select(less(unchunked, items), min(ceil_div(2 * items, unchunked), chunks), 1);
  strands_[by_chunk] = tensors.affordable(by_chunk, wanted, strands_[by_head] * strands_[by_sequence]);
  if (!is_ragged && context.problem.modes().kv_layout == Layout::dense)
    has_whole_sequences_ = less(strands_[by_chunk], 2);
}

Value Wavefront::has_whole_sequences(Kernel& kernel) const {
  return has_whole_sequences_ == 0 ? kernel.constant(0, Scalar::i1) : kernel.own_size("chunks", strands_[by_chunk]) < 2;
}

void Wavefront::add_step(Context& context, const std::function<void(Kernel&, const Block&)>& body) const {
  const Size grid = strands_[by_head] * strands_[by_sequence] * strands_[by_chunk];
  Kernel::add_step(context, "wavefront", grid, [&](Kernel& kernel, const Value& index) {
    const Value heads = kernel.size(strands_[by_head]);
    const Value sequences = kernel.size(strands_[by_sequence]);
    const Value chunks = kernel.own_size("chunks", strands_[by_chunk]);
    const PerStrandAxis<Value> strand = {index % heads, index / heads % sequences, index / heads / sequences};
    const Value key_chunk = kernel.size(Symbol::round) - (chunks - 1 - strand[by_chunk]);
    const auto for_share = [&](StrandAxis axis, const Value& stride, const Size& count, const auto& each) {
      kernel.loop(ceil_div(kernel.size(count) - strand[axis], stride),
                  [&](const Value& i) { each(strand[axis] + i * stride); });
    };
    kernel.when((key_chunk >= 0) & (key_chunk < chunks), [&] {
      for_share(by_sequence, sequences, sequences_, [&](const Value& b) {
        for_share(by_head, heads, context.problem.geometry.kv_heads,
                  [&](const Value& kv_head) { body(kernel, {strand, b, kv_head, key_chunk}); });
      });
    });
  });
  context.program.steps.back().rounds = 2 * strands_[by_chunk] + -1;
}

/// Chunks are cut from the tensors' whole token axes, so they are the same in every sequence.
void Wavefront::for_tiles(Kernel& kernel, const Block& block, const std::function<void(const Visit&)>& visit) const {
  const auto& [strand, b, kv_head, key_chunk] = block;
  const Value chunks = kernel.own_size("chunks", strands_[by_chunk]);
  const auto tiles_of = [&](const Value& chunk, Symbol tokens, int tile) {
    const Value tiles = kernel.size(ceil_div(Size(tokens), tile));
    return Span{tiles * chunk / chunks, tiles * (chunk + 1) / chunks};
  };
  const Span query_tiles = tiles_of(strand[by_chunk], Symbol::q_tokens, tile_.tokens);
  const Span key_tiles = tiles_of(key_chunk, Symbol::kv_tokens, tile_keys_);
  const Scope sequence = Scope(kernel).with(Var::b, b);
  const Value span = sequence.index(kernel.hooks().span_end) - sequence.index(kernel.hooks().span_begin);
  const Value end = min(query_tiles.end, ceil_div(span, tile_.tokens));
  const int group = kernel.problem().geometry.group();
  kernel.loop(end - query_tiles.begin, [&](const Value& from_end) {
    const Value number = end - 1 - from_end;
    kernel.loop(kv_head * group, (kv_head + 1) * group, tile_.heads, [&](const Value& first_head) {
      WorkItem::open(kernel, tile_, b, number, first_head, [&](const WorkItem& item) {
        visit({item, number, key_tiles, equal(key_chunk, 0), equal(key_chunk + 1, chunks)});
      });
    });
  });
}

}  // namespace attnjit::cpu
