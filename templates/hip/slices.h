// A tile of keys is consumed as slices of columns: those of K, of its rotary part, and then of V. Each is fetched into
// registers while the one before it is multiplied, and reaches shared memory as operand A of Sᵀ = K·Qᵀ or Oᵀ = Vᵀ·Pᵀ.
// Needs: has_k_scale, has_v_scale, head_dim, k_pe_rows, k_rows, k_scale, key_outer, key_token, KFormat, KPeFormat,
// pe_dim, run_keys, Sequence, slice_columns, tile_keys, v_rows, v_scale, value_dim, VFormat.

#pragma once

#include "gpu/work.h"
#include "hip/stored_chunk.h"

// The rotary part starts a span of its own.
constexpr int head_columns = round_up(head_dim, span);
constexpr int rotary_columns = round_up(pe_dim, span);
constexpr int depth_spans = (head_columns + rotary_columns) / span;
constexpr int value_slab = 32;

// A matrix in shared memory. The padding lets the eight lanes that are served together meet each bank once.
template <int rows, int columns>
struct SharedOperand {
  INLINE Fragment fragment(int block, int along) const {
    return Fragment::read(&chunks[16 * block + lane_line()][along * lane_groups]);
  }

  Chunk chunks[rows][columns / 8 + span_blocks];
};

// Keys are in the order that leaves a lane the scores of eight consecutive ones in each span: its chunk of Pᵀ.
struct KeySlot : SharedOperand<tile_keys, smaller(slice_columns, larger(head_columns, rotary_columns))> {
  INLINE void write(u32 first_key, u32 column, const Chunk (&run)[run_keys]) {
    const u32 row = first_key / span * span + first_key % 8 / lane_sums * 16 +
                    row_of_sum(first_key % span / 8, first_key % lane_sums);
    for_each<run_keys>(
        [&](int i) { chunks[row + i / lane_sums * 16 + row_of_sum(0, i % lane_sums)][column / 8] = run[i]; });
  }
};

// V is transposed, in slabs of two blocks. Neighbouring threads write neighbouring rows, and so different banks, and
// the same sum of both blocks is a pair of neighbouring columns.
struct ValueSlot : SharedOperand<smaller(slice_columns, round_up(value_dim, value_slab)), tile_keys> {
  // Within its slab, of a lane's sum in the first block.
  static INLINE int column_of_sum(u32 group, int element) {
    const u32 row = row_of_sum(group, element);
    return row % 4 * 8 + row / 4 * 2;
  }

  INLINE void write(u32 first_key, u32 column, const Chunk (&run)[run_keys]) {
    using Run = vec<u32, run_keys / 2>;
    for_each<8>([&](int j) {
      Run transposed;
      for_each<run_keys / 2>([&](int pair) {
        transposed[pair] =
            __builtin_amdgcn_perm(run[2 * pair + 1][j / 2], run[2 * pair][j / 2], j % 2 == 0 ? 0x05040100 : 0x07060302);
      });
      const u32 row = column / value_slab * value_slab + column / 8 % 4 + j % 2 * 16 + j / 2 * 4;
      reinterpret_cast<Run*>(chunks[row])[first_key / run_keys] = transposed;
    });
  }
};

union Slot {
  KeySlot keys;
  ValueSlot values;
};

// A thread serves the same run of consecutive keys in every slice, so it looks their pages up once. Eight threads load
// 64 columns of a key, and where there are more threads than that takes, teams of them divide a slice's columns.
constexpr int tile_runs = tile_keys / run_keys;
constexpr int teams = threads / 8 / tile_runs;
static_assert(run_keys % 2 == 0 && teams * tile_runs * 8 == threads);

class KeyRun {
 public:
  INLINE KeyRun(CONSTANT Arguments& arguments, const WorkItem& item, KeyTile tile) {
    const Sequence& sequence = item.tile.sequence;
    for_each<run_keys>([&](int i) {
      const int key = key_at(arguments, item, (tile.exists() ? tile.first() : 0) + first_key() + i);
      k_idx[i] = (tile.exists() & key_exists(arguments, sequence, key)) ? key : -1;
      outer[i] = key_outer(arguments, sequence, key);
      token[i] = key_token(arguments, sequence, key);
    });
  }

  static INLINE u32 first_key() { return u32(thread_index()) / 8 % tile_runs * run_keys; }
  static INLINE u32 column(int pass) {
    return 64 * (pass * teams + u32(thread_index()) / 8 / tile_runs % teams) + u32(thread_index()) % 8 * 8;
  }

  int k_idx[run_keys];  // -1 for one that does not exist.
  int outer[run_keys], token[run_keys];
};

enum class Part { keys, rotary, values };

constexpr int head_slices = ceil_div(head_dim, slice_columns);
constexpr int key_slices = head_slices + ceil_div(pe_dim, slice_columns);
constexpr int tile_slices = key_slices + ceil_div(value_dim, slice_columns);

// A thread's share of slice `number`, in registers. Missing keys and columns are zeros.
template <int number>
class Slice {
 public:
  static constexpr Part part = number < head_slices ? Part::keys : number < key_slices ? Part::rotary : Part::values;
  static constexpr bool is_value = part == Part::values;
  static constexpr int dim = is_value ? value_dim : part == Part::keys ? head_dim : pe_dim;
  static constexpr int earlier_slices = is_value ? key_slices : part == Part::rotary ? head_slices : 0;
  static constexpr int first = slice_columns * (number - earlier_slices);
  static constexpr int width = smaller(slice_columns, round_up(dim, is_value ? value_slab : span) - first);

  INLINE Slice(CONSTANT Arguments& arguments, const WorkItem& item, const KeyRun& run) {
    const auto cache = rows(arguments);
    for_each<run_keys>([&](int i) { exists_[i] = run.k_idx[i] >= 0; });
    with_step(cache, [&](i64 step) {
      for_each<run_keys, passes>([&](int i, int pass) {
        const auto* row = cache.row(run.outer[i], run.token[i], item.kv_head());
        stored_[pass][i].template fetch<smaller(dim, first + width)>(row, step, first + KeyRun::column(pass),
                                                                     exists_[i]);
      });
    });
    if constexpr (has_scale) {
      constexpr auto scale = is_value ? v_scale : k_scale;
      for_each<run_keys, passes>([&](int i, int pass) {
        for_each<8>([&](int j) {
          const int d = (first + KeyRun::column(pass)) | j;
          scales_[pass][i][j] = scale(arguments, item.tile.sequence, item.first_head, run.k_idx[i], d);
        });
      });
    }
    __builtin_amdgcn_sched_barrier(0);  // The loads stay ahead of the products.
  }

  INLINE void store(Slot& slot) const {
    for_each<passes>([&](int pass) {
      const int column = KeyRun::column(pass);
      if (column >= width) return;
      Chunk run[run_keys];
      for_each<run_keys>([&](int i) {
        run[i] = to_operands<has_scale>(stored_[pass][i], column, [&](int j) {
          const bool exists = exists_[i] & (first + column + (dim % 8 == 0 ? 0 : j) < dim);  // Or its scale may be NaN.
          return exists ? scales_[pass][i][j] : 0;
        });
      });
      is_value ? slot.values.write(KeyRun::first_key(), column, run)
               : slot.keys.write(KeyRun::first_key(), column, run);
    });
  }

 private:
  static constexpr int passes = ceil_div(width, 64 * teams);
  static constexpr bool has_scale = is_value ? has_v_scale : part == Part::keys && has_k_scale;

  static INLINE auto rows(CONSTANT Arguments& arguments) {
    if constexpr (part == Part::keys) return k_rows(arguments);
    if constexpr (part == Part::rotary) return k_pe_rows(arguments);
    if constexpr (part == Part::values) return v_rows(arguments);
  }

  StoredChunk<__type_pack_element<int(part), KFormat, KPeFormat, VFormat>> stored_[passes][run_keys];
  float scales_[passes][run_keys][8];  // Mostly equal, and then one register.
  bool exists_[run_keys];
};
