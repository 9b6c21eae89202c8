#include "generator/kernel/weight_strands.h"

namespace attnjit {

WeightStrands::WeightStrands(const Request& request, const Tiling& tiling, int wanted_items, Program& program) {
  // A long sequence among many short ones still needs several, and the batch must not decide an invariant sum.
  const int least = request.batch_invariant ? 16 : 4;
  const int wanted = request.batch_invariant ? 0 : wanted_items / tiling.head_tiles;
  const Size batch = Symbol::batch;
  const Size tiles = max(ceil_div(tiling.tokens, tiling.tile.tokens), 1);
  count = min(max(Size(wanted) / max(batch, 1), least), tiles);
  items = batch * count * tiling.head_tiles;
  // Unlike `batch * count`, this bound never falls as the batch grows.
  const Size most_strands = min(max(batch * least, wanted), batch * tiles);
  const Problem& problem = request.problem;
  sums = program.reserve(problem.gives("key_totals") ? most_strands * problem.geometry.heads * Symbol::keys * 4 : 0);
}

}  // namespace attnjit
