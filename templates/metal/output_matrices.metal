// The second product on SIMD-group matrices, divided as the first is.

constant constexpr int value_blocks = ceil_div(value_dim, block_stride);
static_assert(tile_rows <= block_rows, "a tile's rows stay in registers");

// The weighted values of `block_rows` rows.
class OutputMatrices {
 public:
  // All threads call it together.
  INLINED void add(const thread WorkItem& item, const thread Stager& stager, const threadgroup Quad* slice,
                   const thread Scores& weights) thread {
    UNROLL for (int block = 0; block < value_blocks; ++block) {
      if (block % slice_blocks == 0) stager.values(item, block * block_stride, value_blocks * block_stride);
      add_block(Holding(item), slice, block, weights);
    }
  }

  INLINED void rescale(int m, float factor) thread {
    UNROLL for (int i = 0; i < value_blocks * run; ++i) pairs_[m][i / run][i % run] *= factor;
  }

  // Moves the sums of `later` into these, which are first multiplied by `factor`.
  INLINED void absorb(int m, float factor, thread OutputMatrices& later) thread {
    UNROLL for (int i = 0; i < value_blocks * run; ++i) {
      pairs_[m][i / run][i % run] = pairs_[m][i / run][i % run] * factor + later.pairs_[m][i / run][i % run];
      later.pairs_[m][i / run][i % run] = 0;
    }
  }

  INLINED void write(const thread WorkItem& item, int m, float reference, float sum) const thread {
    const Holding own(item);
    const RowOutput output(item, own.tile_row(m), reference, sum, own.column == 0 && own.first_column == 0,
                           item.share.parts > 1);
    UNROLL for (int block = 0; block < value_blocks; ++block) {
      UNROLL for (int i = 0; i < 2 * run; ++i)
          output.store(item, own.block_column(block) + run * own.column + i, pairs_[m][block][i % run][i / run]);
    }
  }

 private:
  INLINED void add_block(Holding own, const threadgroup Quad* slice, int block, const thread Scores& weights) thread {
    const int column = own.block_column(block % slice_blocks) + run * own.column;
    UNROLL for (int n = 0; n < key_blocks; ++n) {
      const Run first = read_slice<run>(slice, 8 * n + own.row, column);
      const Run second = read_slice<run>(slice, 8 * n + own.row, column + run);
      UNROLL for (int m = 0; m < row_blocks; ++m) {
        UNROLL for (int j = 0; j < run; ++j) {
          pairs_[m][block][j] =
              multiply_add(weights.pairs[m][n], float2(float(first[j]), float(second[j])), pairs_[m][block][j]);
        }
      }
    }
  }

  float2 pairs_[row_blocks][value_blocks][run] = {};
};
