// The sum of each key's scores over a group's heads, in plain f32 arithmetic.

class KeyTotals {
 public:
  using Memory = Queries;

  DEVICE KeyTotals(const Arguments& arguments, const WorkItem& item, Memory& memory, KeyTile /*first*/)
      : arguments_(arguments), item_(item), queries_(memory) {
    if (resident_heads == tile_heads) load_queries(arguments, item, 0, memory);
  }

  // Of this thread's key, if it is visible.
  DEVICE float take(KeyTile tile, KeyTile /*next*/, bool visible) {
    float total = 0;
#pragma unroll 1
    for (int r = 0; r < tile_heads; r += chunk_heads) {
      if (resident_heads < tile_heads && r % resident_heads == 0) load_queries(arguments_, item_, r, queries_);
      if (!visible) continue;
      float scores[chunk_heads];
      score_key(arguments_, item_, tile.first_key() + threadIdx.x, r, queries_, scores);
      for (const float each : scores) total += each;
    }
    return total;
  }

 private:
  const Arguments& arguments_;
  const WorkItem& item_;
  Queries& queries_;
};
