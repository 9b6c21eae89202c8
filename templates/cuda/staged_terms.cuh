// What a pair's hooks would load or compute at length, brought into the end of shared memory ahead of the softmax.
//
//   A strip holds a warp's rows and keys of a tensor that is read along `k`. The warp copies it with cp.async.
//   A table holds a term of the key, or of `q - k`, for `table_keys` keys. The warps that score together fill it.
//
// Each gives a thread's four columns of a block of 16 keys, in the layout of `WarpMatrix`.
// Needs: block_rows, first_scoring_thread, MaskTerms, MaskTermsList, ScoreTerms, ScoreTermsList, Sequence,
// skips_zero_biases, staged_bytes, table_keys, table_threads, TermList, tile_heads, tile_keys, tile_tokens, ValueTerms,
// ValueTermsList.

#pragma once

#include "cuda/gather.cuh"

INLINE u32 scoring_thread() { return threadIdx.x - first_scoring_thread; }

// Keeps an address in its registers. The compiler would take it apart, and add the parts anew for every access.
INLINE u32 opaque(u32 address) {
  asm("" : "+r"(address));
  return address;
}

INLINE const u8* opaque(const u8* address) {
  asm("" : "+l"(address));
  return address;
}

// It is stored in turns of 64 bytes of each row, whose four chunks are permuted so that a read meets each bank once.
template <class Term, int rows, int keys>
class Strip {
 public:
  static constexpr int size = Term::element_bytes;
  static constexpr int chunk_keys = 16 / size;
  static constexpr int chunks = keys / chunk_keys;

  INLINE Strip(const Arguments& arguments, const WorkItem& item, int first_row, u32 memory)
      : writing_(opaque(chunk_at(memory, lane_index() / 4, lane_index() % 4))),
        reading_(opaque(size == 2 ? chunk_at(memory, lane_index() % 16, lane_index() / 16)
                                  : chunk_at(memory, lane_index() / 4, 0) ^ lane_index() % 4 * 2 * size)) {
    int last = int_max;
    for_each<rows / 8>([&](int i) {
      const Source row(arguments, item, first_row + own_row(i));
      const u8* start = row.address(0);
      sources_[i] = opaque(start + 16 * (lane_index() % 4));
      last = min(last, row.is_copyable(0, start) ? int(Term::extent(arguments)) - row.index(0) - keys : -1);
    });
    last_copyable_ = uniform(warp_min(last));
  }

  INLINE void start(const Arguments& arguments, const WorkItem& item, int first_row, int first_key) const {
    if (first_key > last_copyable_) return start_by_chunks(arguments, item, first_row, first_key);
    for_each<rows / 8>([&](int i) {
      const u8* source = sources_[i] + u64(u32(first_key)) * size;
      for_each<ceil_div(chunks, 4)>([&](int turn) {
        if (4 * turn + 4 <= chunks || 4 * turn + lane_index() % 4 < chunks)
          cp_async(own_chunk(i, turn), source + 64 * turn, true);
      });
    });
  }

  INLINE auto block(const Arguments& arguments, int, int, int number) const {
    // By row, and then by pair of columns.
    struct {
      u32 words[rows / 8][2][ceil_div(size, 2)];
    } pairs;
    if constexpr (size == 2) {
      for_each<rows / 16>([&](int m) {
        const Fragment matrix = ldmatrix<false>(own_bytes(2 * m, 32 * number));
        for_each<2, 2>([&](int pair, int i) { pairs.words[2 * m + i][pair][0] = matrix.quarters[2 * pair + i]; });
      });
    } else {
      for_each<rows / 8, 2>([&](int i, int pair) {
        const u32 source = own_bytes(i, (16 * number + 8 * pair) * size);
        u32* words = pairs.words[i][pair];
        if constexpr (size == 4) {
          asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(source));
        } else {
          asm volatile("ld.shared.u16 %0, [%1];" : "=r"(words[0]) : "r"(source));
        }
      });
    }
    return [=, &arguments](int i, int j) {
      const u32* words = pairs.words[i][j / 2];
      if constexpr (size == 4) {
        return Term::decode(arguments, words[j % 2]);
      } else {
        return Term::decode(arguments, j % 2 == 0 ? words[0] % (1u << 8 * size) : words[0] >> 8 * size);
      }
    };
  }

 private:
  // One row of the tensor.
  struct Source {
    INLINE Source(const Arguments& arguments, const WorkItem& item, int r)
        : arguments(arguments), sequence(item.tile.sequence), h(item.head(r)), q_idx(item.query(r)) {}

    INLINE const u8* address(int k_idx) const { return Term::address(arguments, sequence, h, q_idx, k_idx); }
    INLINE int index(int k_idx) const { return Term::index(arguments, sequence, h, q_idx, k_idx); }
    INLINE bool is_copyable(int k_idx, const u8* first) const {
      return Term::stride(arguments) == 1 && reinterpret_cast<u64>(first) % 16 == 0 && index(k_idx) >= 0 &&
             index(k_idx) <= Term::extent(arguments) - chunk_keys;
    }

    const Arguments& arguments;
    const Sequence& sequence;
    int h, q_idx;
  };

  static INLINE int own_row(int i) { return 8 * i + lane_index() / 4; }
  // Within the first turn.
  static INLINE u32 chunk_at(u32 memory, u32 row, u32 chunk) {
    const u32 strip = memory + Term::offset + scoring_thread() / 32 * Term::bytes;
    return strip + 64 * row + 16 * (chunk ^ (size == 4 ? row & 2 : row / 2 % 4));
  }
  static INLINE int offset_of(int i, int turn) { return 64 * (8 * i + rows * turn); }
  INLINE u32 own_chunk(int i, int turn) const { return writing_ + offset_of(i, turn); }
  INLINE u32 own_bytes(int i, int first) const { return (reading_ ^ first % 64) + offset_of(i, first / 64); }

  // At the tensor's edge, and in rows that are not aligned.
  INLINE void start_by_chunks(const Arguments& arguments, const WorkItem& item, int first_row, int first_key) const {
#pragma unroll 1
    for (int step = 0; step < rows / 8 * ceil_div(chunks, 4); ++step) {
      const int i = step % (rows / 8);
      const int turn = step / (rows / 8);
      const int k_idx = first_key + (4 * turn + lane_index() % 4) * chunk_keys;
      if (4 * turn + lane_index() % 4 >= chunks) continue;
      const Source row(arguments, item, first_row + own_row(i));
      const u8* first = row.address(k_idx);
      if (row.is_copyable(k_idx, first)) {
        cp_async(own_chunk(i, turn), first, true);
        continue;
      }
      u32 words[4] = {};
      for_each<chunk_keys>([&](int key) {
        const u8* element = row.address(k_idx + key);
        const u32 bits = size == 1   ? __ldg(element)
                         : size == 2 ? __ldg(reinterpret_cast<const u16*>(element))
                                     : __ldg(reinterpret_cast<const u32*>(element));
        words[key * size / 4] |= bits << 8 * (key * size % 4);
      });
      shared_at<uint4>(own_chunk(i, turn)) = {words[0], words[1], words[2], words[3]};
    }
  }

  u32 writing_, reading_;        // This lane's first addresses.
  const u8* sources_[rows / 8];  // This lane's first chunk of each of its rows, at key 0.
  int last_copyable_;            // Up to this first key, all chunks of all rows are aligned and within the tensor.
};

// A head's entry `x` is for the table's first key plus `x`, and the tile's last token. An earlier token reads further
// on.
template <class Term, int rows, int keys>
class Table {
 public:
  INLINE Table(const Arguments&, const WorkItem&, int, u32 memory)
      : base_(memory + Term::offset + uniform(scoring_thread() / table_threads) * Term::bytes) {}

  INLINE void fill(const Arguments& arguments, const WorkItem& item, int first_position, int positions) const {
#pragma unroll 2
    for (u32 entry = scoring_thread() % table_threads; entry < heads * (positions + margin); entry += table_threads) {
      const int head = entry % heads;
      const int x = entry / heads;
      const int k_idx = key_at(arguments, item, wrapping_add(first_position, x - margin));
      shared_at<Entry>(base_ + head * Term::pitch + 4 * x).value =
          Term::value(arguments, item.tile.sequence, item.first_head + head, item.tile.first_query, k_idx);
    }
  }

  INLINE auto block(const Arguments&, int first_row, int first_entry, int number) const {
    return [=, base = base_](int i, int j) {
      // Rows beyond the tile are padding, and must only stay within the table.
      const u32 row = first_row + lane_index() / 4;
      const u32 token = 8 % tile_heads == 0 ? row / tile_heads + 8 / tile_heads * i : (row + 8 * i) / tile_heads;
      const int shift = margin == 0 ? 0 : margin - (tile_rows == block_rows ? token : min(token, u32(margin)));
      const u32 own = base + (row + 8 * i) % heads * Term::pitch + 4 * (shift + first_entry + lane_index() % 4 * 2);
      return (&shared_at<Entry>(own))[16 * number + j / 2 * 8 + j % 2].value;
    };
  }

 private:
  static constexpr u32 heads = Term::has_head ? tile_heads : 1;
  static constexpr int margin = Term::is_by_distance ? tile_tokens - 1 : 0;

  struct alignas(4) Entry {
    typename Term::Value value;
  };

  u32 base_;
};

template <class Term, int rows, int keys, bool = Term::is_strip>
struct Holder : Table<Term, rows, keys> {
  using Table<Term, rows, keys>::Table;
  INLINE void start(const auto&...) const {}
};

template <class Term, int rows, int keys>
struct Holder<Term, rows, keys, true> : Strip<Term, rows, keys> {
  using Strip<Term, rows, keys>::Strip;
  INLINE void fill(const auto&...) const {}
};

// The terms that one hook takes as its `Record`.
template <class Record, class List, int rows, int keys>
struct TermSet;

template <class Record, class... Terms, int rows, int keys>
struct TermSet<Record, TermList<Terms...>, rows, keys> : Holder<Terms, rows, keys>... {
  static constexpr bool is_empty = sizeof...(Terms) == 0;
  static constexpr bool has_strips = (Terms::is_strip || ...);
  static constexpr bool has_tables = (!Terms::is_strip || ...);

  INLINE explicit TermSet(const auto&... inputs) : Holder<Terms, rows, keys>(inputs...)... {}
  INLINE void start(const auto&... inputs) const { (Holder<Terms, rows, keys>::start(inputs...), ...); }
  INLINE void fill(const auto&... inputs) const { (Holder<Terms, rows, keys>::fill(inputs...), ...); }
  INLINE auto block(const auto&... inputs) const {
    return [](auto... blocks) {
      return [=](int i, int j) { return Record{blocks(i, j)...}; };
    }(Holder<Terms, rows, keys>::block(inputs...)...);
  }
};

// All that is staged for a warp's `rows` rows from `first_row`, and `keys` keys of each tile.
template <int rows, int keys>
class StagedTerms {
  using OfScore = TermSet<ScoreTerms, ScoreTermsList, rows, keys>;
  using OfMask = TermSet<MaskTerms, MaskTermsList, rows, keys>;
  using OfValues = TermSet<ValueTerms, ValueTermsList, rows, keys>;

 public:
  static constexpr bool has_strips = OfScore::has_strips || OfMask::has_strips;
  static constexpr bool has_value_scales = !OfValues::is_empty;

  // `shared` is the start of the block's dynamic shared memory.
  INLINE StagedTerms(const Arguments& arguments, const WorkItem& item, int first_row, u32 shared)
      : arguments_(arguments),
        item_(item),
        first_row_(first_row),
        score_(arguments, item, first_row, shared + shared_bytes - staged_bytes),
        mask_(arguments, item, first_row, shared + shared_bytes - staged_bytes),
        values_(arguments, item, first_row, shared + shared_bytes - staged_bytes) {}

  // Once the warp has read the last ones. The caller commits the copies, and waits for them.
  INLINE void start_strips(int first_key, bool masked) const {
    if constexpr (has_strips) warp_barrier();
    if (masked || !skips_zero_biases) score_.start(arguments_, item_, first_row_, first_key);
    if (masked) mask_.start(arguments_, item_, first_row_, first_key);
  }

  // Makes the tables hold the tile. All threads that share them call it together.
  INLINE void cover_tile(int first_position) {
    if constexpr (!OfScore::has_tables && !OfValues::has_tables) return;
    if (first_position - table_keys < covered_) return;
    covered_ = first_position;
    const int tiles = min(item_.walk_end(arguments_) - first_position / tile_keys, table_keys / tile_keys);
    table_barrier();
    score_.fill(arguments_, item_, first_position, tiles * tile_keys);
    values_.fill(arguments_, item_, first_position, tiles * tile_keys);
    table_barrier();
  }

  // Of block `number` of the warp's keys, which start at `first_position`.
  INLINE auto of_score(int first_position, int number) const { return block_of(score_, first_position, number); }
  INLINE auto of_mask(int first_position, int number) const { return block_of(mask_, first_position, number); }
  INLINE auto of_values(int first_position, int number) const { return block_of(values_, first_position, number); }

 private:
  static INLINE void table_barrier() { table_threads == threads ? block_barrier() : warpgroup_barrier(); }

  INLINE auto block_of(const auto& terms, int first_position, int number) const {
    return terms.block(arguments_, first_row_, first_position - covered_, number);
  }

  const Arguments& arguments_;
  const WorkItem& item_;
  int first_row_;
  int covered_ = -table_keys;  // The tables' first position.
  OfScore score_;
  OfMask mask_;
  OfValues values_;
};
