// Which rows and which keys a threadgroup works on. generator/kernel/tiling.h describes how token tiles are numbered.

constant constexpr int simds = threads / 32;
constant constexpr int tile_rows = tile_tokens * tile_heads;
constant constexpr int head_tiles = heads / tile_heads;

// Under `sparse` a tile has one token, and tiles of keys are cut from its list, in which an entry has this many places.
// It is a constant unless a block could dwarf the sequence.
INLINED int entry_places(const thread Sequence& sequence) {
  if constexpr (listed_block <= 1024) return listed_block;
  return max(min(sequence.kv_len - sequence.first_key, int(listed_block)), 1);
}

INLINED int listed_places(constant Arguments& arguments, const thread Sequence& sequence) {
  return int(min(i64(list_length(arguments)) * entry_places(sequence), i64(int_max - 512)));
}

INLINED int first_token_tile(constant Arguments& arguments, int b) {
  return span_begin(arguments, b) / tile_tokens + (tile_tokens == 1 ? 0 : b);
}

// Up to `tile_tokens` tokens of one sequence.
struct TokenTile {
  INLINED TokenTile(constant Arguments& arguments, int index) thread {
    int b = 0;
    int number;
    if constexpr (ragged_queries) {
      for (int end = int(batch(arguments)); b + 1 < end;) {
        const int middle = b + (end - b) / 2;
        if (first_token_tile(arguments, middle) <= index) {
          b = middle;
        } else {
          end = middle;
        }
      }
      number = index - first_token_tile(arguments, b);
    } else {
      const int per_sequence = ceil_div(int(q_tokens(arguments)), tile_tokens);
      b = index / per_sequence;
      number = index % per_sequence;
    }
    sequence = load_sequence(arguments, b);
    const int span = sequence.span_end - sequence.span_begin;
    const bool in_this_phase = least_span(arguments) <= span && span <= most_span(arguments);
    const bool in_span = number >= 0 && i64(number) * tile_tokens < span;
    tokens = in_this_phase && in_span ? min(span - number * tile_tokens, tile_tokens) : 0;
    first_query = sequence.span_begin - sequence.q_offset + (tokens > 0 ? number * tile_tokens : 0);
  }

  INLINED int q_lo() const thread { return max(first_query, 0); }
  INLINED int q_hi() const thread { return min(first_query + tokens, sequence.q_len) - 1; }
  INLINED int begin_tile() const thread { return is_sparse ? 0 : sequence.first_key / tile_keys; }
  INLINED int end_tile(constant Arguments& arguments) const thread {
    if (q_lo() > q_hi() || sequence.first_key >= sequence.kv_len) return begin_tile();
    return ceil_div(is_sparse ? listed_places(arguments, sequence) : sequence.kv_len, tile_keys);
  }

  // Of the key tiles from `begin` up to `end`. A tile that sticks out of the sequence is never full.
  INLINED TileClass classify(constant Arguments& arguments, int h_lo, int h_hi, int begin, int end) const thread {
    if constexpr (is_sparse) return TileClass::partial;
    const int k_lo = begin * tile_keys;
    const int k_hi = min(u32(end) * tile_keys - 1, u32(int_max));
    const int last_key = sequence.kv_len - 1;
    const TileClass found = classify_tile(arguments, sequence, h_lo, h_hi, q_lo(), q_hi(),
                                          max(k_lo, sequence.first_key), min(k_hi, last_key));
    return found == TileClass::full && (k_lo < sequence.first_key || k_hi > last_key) ? TileClass::partial : found;
  }

  Sequence sequence;
  int tokens;       // Within the sequence's span; 0 if there is nothing to do.
  int first_query;  // Negative in a gap before the first sequence.
};

// What the schedule step records of each token tile. Its parts are consecutive among all parts.
struct TileSchedule {
  int first_part;
  int parts;
  int first_slot;  // Among the partial results, if there are several parts.
  int begin_tile, key_tiles;
};

// A threadgroup's token tile, and its share of the keys.
struct Share {
  int token_tile;  // Negative for a spare threadgroup.
  int part, parts;
  int first_slot;
  int begin_tile, end_tile;
};

INLINED Share find_share(constant Arguments& arguments, int part_index) {
  const int tiles = int(token_tiles(arguments));
  // The last tiles see the most keys, so they start first.
  if (!is_scheduled(arguments)) return {tiles - 1 - part_index, 0, 1, 0, 0, int_max};
  const device TileSchedule* records = reinterpret_cast<const device TileSchedule*>(schedule_memory(arguments));
  int index = 0;
  for (int end = tiles; index + 1 < end;) {
    const int middle = index + (end - index) / 2;
    if (records[middle].first_part <= part_index) {
      index = middle;
    } else {
      end = middle;
    }
  }
  const device TileSchedule& found = records[index];
  const int part = part_index - found.first_part;
  if (part >= found.parts) return {-1, 0, 1, 0, 0, 0};
  const int begin = found.begin_tile + int(i64(found.key_tiles) * part / found.parts);
  const int end = found.begin_tile + int(i64(found.key_tiles) * (part + 1) / found.parts);
  return {index, part, found.parts, found.first_slot, begin, end};
}

// A threadgroup's rows, as one of its threads sees them. Row `r` is token `r / tile_heads` and head `r % tile_heads`.
struct WorkItem {
  INLINED WorkItem(constant Arguments& given, Position position) thread
      : arguments(given),
        share(find_share(given, position.threadgroup_index / head_tiles)),
        tile(given, max(share.token_tile, 0)),
        first_head(position.threadgroup_index % head_tiles * tile_heads),
        simd(position.simd),
        lane(position.lane) {}

  INLINED bool is_idle() const thread { return share.token_tile < 0 || tile.tokens == 0; }
  INLINED int rows() const thread { return tile.tokens * tile_heads; }
  INLINED int head(int r) const thread { return first_head + u32(r) % tile_heads; }
  INLINED int query(int r) const thread { return tile.first_query + u32(r) / tile_heads; }
  // Other rows are padding: they compute on zeros, and are written as zeros.
  INLINED bool is_active(int r) const thread { return r < rows() && 0 <= query(r) && query(r) < tile.sequence.q_len; }
  INLINED Row row(int r) const thread { return load_row(arguments, tile.sequence, head(r), query(r)); }

  template <class Tensor>
  INLINED device typename Tensor::Stored* row_in(Tensor rows, int r) const thread {
    return rows.row(tile.sequence.b, tile.sequence.q_offset + query(r), head(r));
  }

  // Of a part, among the partial results.
  INLINED i64 slot(int part) const thread {
    return i64(share.first_slot + part) * head_tiles + first_head / tile_heads;
  }

  // The key at a place among the tiles. It is negative where a list has none.
  INLINED int key_at(int place) const thread {
    if constexpr (!is_sparse) return place;
    const int entry = u32(place) / u32(entry_places(tile.sequence));
    const int offset = u32(place) % u32(entry_places(tile.sequence));
    if (entry >= list_length(arguments)) return -1;
    const int begin = listed_begin(arguments, tile.sequence, first_head, query(0), entry);
    const int end = listed_end(arguments, tile.sequence, first_head, query(0), entry);
    return offset < end - begin ? begin + offset : -1;
  }

  // Whether the key belongs to the sequence and is in storage.
  INLINED bool has_key(int k_idx) const thread {
    return tile.sequence.first_key <= k_idx && k_idx < tile.sequence.kv_len &&
           key_mapped(arguments, tile.sequence, k_idx);
  }

  INLINED bool sees(const thread Row& of, int k_idx) const thread {
    return has_key(k_idx) && mask(arguments, tile.sequence, of, k_idx);
  }

  constant Arguments& arguments;
  Share share;
  TokenTile tile;
  int first_head;
  int simd, lane;
};

// Bit `i` is lane `i`'s condition.
INLINED u32 ballot(bool condition) { return u32(metal::simd_vote::vote_t(metal::simd_ballot(condition))); }

// The key tiles of a work item that are not empty, in order. All lanes of a SIMD-group call it together.
class KeyWalk {
 public:
  INLINED explicit KeyWalk(const thread WorkItem& item) thread
      : next_(max(item.share.begin_tile, item.tile.begin_tile())),
        end_(min(item.share.end_tile, item.tile.end_tile(item.arguments))) {}

  // Moves to the next tile, if there is one. Each lane classifies one of the next 32. If all are empty, lane `i` then
  // tries to jump 2^i tiles.
  INLINED bool advance(const thread WorkItem& item) thread {
    for (bool jumping = false; pending_ == 0 && next_ < end_;) {
      const int begin = next_ + (jumping ? 0 : item.lane);
      const int count = jumping ? min(1 << min(item.lane, 30), end_ - next_) : 1;
      const TileClass found = item.tile.classify(item.arguments, item.first_head, item.first_head + tile_heads - 1,
                                                 min(begin, end_ - 1), min(begin + count, end_));
      const u32 occupied = ballot(begin < end_ && found != TileClass::empty);
      if (jumping) {
        const u32 empty_lanes = min(metal::ctz(occupied), 31u);
        next_ += min((1u << empty_lanes) / 2, u32(end_ - next_));
        jumping = empty_lanes > 5;
      } else {
        pending_ = occupied;
        full_ = ballot(found == TileClass::full);
        next_ += 32;
        jumping = true;
      }
    }
    if (pending_ == 0) return false;
    bit_ = metal::ctz(pending_);
    pending_ &= pending_ - 1;
    return true;
  }

  INLINED int first_place() const thread { return (next_ - 32 + bit_) * tile_keys; }
  // By the mask and the lengths. The tile's pages may still be unmapped.
  INLINED bool is_full() const thread { return (full_ >> bit_ & 1) != 0; }

  INLINED bool is_full_and_mapped(const thread WorkItem& item) const thread {
    if (!is_paged || !is_full()) return is_full();
    bool mapped = true;
    for (int key = item.lane; key < tile_keys; key += 32)
      mapped = mapped && key_mapped(item.arguments, item.tile.sequence, first_place() + key);
    return simd_all(mapped);
  }

 private:
  int next_, end_;
  int bit_ = 0;
  u32 pending_ = 0;
  u32 full_ = 0;
};
