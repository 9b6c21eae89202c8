// TMA: cp.async.bulk and cp.reduce.async.bulk between global and shared memory, of a range or of a box in a tensor.

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "fault.h"
#include "instructions/formats.h"
#include "instructions/lanewise.h"
#include "machine/block.h"
#include "machine/tensor_map.h"

namespace attnjit::emulator {
namespace {

constexpr u32 chunk_bytes = RaceDetector::chunk_bytes;
constexpr int box_alignment = 128;

enum class Direction : std::uint8_t { load, store, reduce };

/// The pairs of places that one copy connects.
struct Transfer {
  /// Up to one chunk. Those that lie outside the tensor have no piece.
  struct Piece {
    std::byte* global;
    u32 offset;
    u32 bytes;
  };

  /// A range of global memory. Its pieces follow those of the row before.
  struct Row {
    u64 address;
    u32 bytes;
  };

  u32 offset = 0;
  u32 bytes = 0;
  std::byte fill{};
  std::vector<Piece> pieces;
  std::vector<Row> rows;

  /// `start` counts from `offset`, before the swizzle.
  void add_row(Block& block, u64 address, u32 start, u32 length, u32 swizzle_width, int lane) {
    std::byte* const global = block.global.find(address, length);
    if (global == nullptr) {
      throw Fault(Fault::Kind::out_of_bounds, lane,
                  "the " + std::to_string(length) + " bytes of global memory for shared byte " +
                      std::to_string(offset + start) + " are not allocated");
    }
    rows.push_back({address, length});
    for (u32 done = 0; done < length; done += chunk_bytes) {
      pieces.push_back(
          {global + done, swizzled(offset + start + done, swizzle_width), std::min(chunk_bytes, length - done)});
    }
  }
};

/// One lane's view of a copy. `mode` is the rank, or 0 for a range. A load's operands are the shared address, the
/// global address or tensor map, any coordinates, a range's size, and the mbarrier. A store's shared address comes
/// after the coordinates.
class Copy {
 public:
  Copy(Warp& warp, const Instruction& instruction, int lane, Direction direction)
      : warp_(warp),
        block_(*warp.block),
        instruction_(instruction),
        lane_(lane),
        loads_(direction == Direction::load),
        reduces_(direction == Direction::reduce) {}

  Transfer plan() const { return rank() == 0 ? plan_range() : plan_box(); }

  Mbarrier& barrier() const {
    return block_.mbarriers.at(Space::shared, address(2 + std::max(rank(), 1), 2), warp_.thread(lane_));
  }

 private:
  int rank() const { return static_cast<int>(instruction_.mode); }
  u32 word(int operand) const { return warp_.lanes<u32>(instruction_.operands[operand])[lane_]; }
  std::int64_t coordinate(int axis) const {
    return axis < rank() ? static_cast<int>(word((loads_ ? 2 : 1) + axis)) : 0;
  }
  u64 global_address() const { return loads_ ? address(1, 1) : address(0, 0); }

  u64 address(int operand, int ordinal) const {
    return address_in(warp_, instruction_.operands[operand], instruction_.offsets[ordinal], lane_);
  }

  void check(bool condition, Fault::Kind kind, const char* problem) const {
    if (!condition) throw Fault(kind, lane_, problem);
  }

  Transfer in_shared(u64 bytes, int alignment) const {
    Transfer transfer;
    transfer.bytes = static_cast<u32>(std::min<u64>(bytes, ~0U));
    transfer.offset = block_.locate_shared(Space::shared, loads_ ? address(0, 0) : address(1 + rank(), 1),
                                           transfer.bytes, alignment, warp_.thread(lane_));
    transfer.pieces.reserve(bytes / chunk_bytes);
    return transfer;
  }

  Transfer plan_range() const {
    const u32 bytes = word(2);
    check((global_address() | bytes) % chunk_bytes == 0, Fault::Kind::misaligned,
          "the global address and the size of a bulk copy must be multiples of 16");
    Transfer transfer = in_shared(bytes, chunk_bytes);
    if (bytes > 0) transfer.add_row(block_, global_address(), 0, bytes, chunk_bytes, lane_);
    return transfer;
  }

  TensorMap read_map() const {
    TensorMap map;
    Space space = Space::generic;
    u64 place = global_address();
    check(place % TensorMap::alignment == 0, Fault::Kind::misaligned, "a tensor map must be aligned to 64 bytes");
    for (std::size_t done = 0; done < sizeof map; done += 8, place += 8) {
      std::memcpy(reinterpret_cast<std::byte*>(&map) + done, block_.locate(space, place, 8, warp_.thread(lane_)), 8);
    }
    check(space == Space::param || space == Space::global, Fault::Kind::illegal,
          "a tensor map must be in a __grid_constant__ parameter, or in constant or global memory");
    check(map.mark == TensorMap::valid_mark, Fault::Kind::illegal, "the tensor map was never encoded");
    check(map.rank == rank(), Fault::Kind::illegal, "the tensor map has another rank");
    check(!reduces_ || map.holds_f32, Fault::Kind::illegal, "only reductions of f32 are emulated");
    return map;
  }

  Transfer plan_box() const {
    const TensorMap map = read_map();
    const auto element = static_cast<std::int64_t>(map.strides[0]);
    const auto row_bytes = static_cast<u32>(map.box[0] * element);
    u64 rows = 1;
    for (int axis = 0; axis < rank(); ++axis) {
      check(loads_ || coordinate(axis) >= 0, Fault::Kind::illegal, "a store's coordinates cannot be negative");
      if (axis > 0) rows *= map.box[axis];
    }
    check(coordinate(0) * element % chunk_bytes == 0, Fault::Kind::misaligned,
          "a box must start a multiple of 16 bytes into its rows");
    Transfer transfer = in_shared(rows * row_bytes, box_alignment);
    transfer.fill = map.fills_with_nan ? std::byte{0xFF} : std::byte{0};

    const std::int64_t first = std::max<std::int64_t>(coordinate(0), 0);
    const std::int64_t end = std::min(coordinate(0) + map.box[0], static_cast<std::int64_t>(map.sizes[0]));
    for (u32 row = 0; row < rows && first < end; ++row) {
      u64 place = map.address + first * element;
      bool inside = true;
      u32 rest = row;
      for (int axis = 1; axis < rank(); rest /= map.box[axis++]) {
        const auto index = static_cast<u64>(coordinate(axis) + rest % map.box[axis]);
        inside = inside && index < map.sizes[axis];
        place += index * map.strides[axis];
      }
      if (!inside) continue;
      transfer.add_row(block_, place, row * row_bytes + static_cast<u32>((first - coordinate(0)) * element),
                       static_cast<u32>((end - first) * element), map.swizzle_width, lane_);
    }
    return transfer;
  }

  Warp& warp_;
  Block& block_;
  const Instruction& instruction_;
  int lane_;
  bool loads_;
  bool reduces_;
};

void load(Warp& warp, const Instruction& instruction, Mask active) {
  constexpr auto content = RaceDetector::Content::bulk_copy;
  Block& block = *warp.block;
  for_each_lane(active, [&](int lane) {
    const Copy copy(warp, instruction, lane, Direction::load);
    Mbarrier& barrier = copy.barrier();
    Transfer planned = copy.plan();
    block.races.reserve(warp.thread(lane), planned.offset, planned.bytes, barrier.agent, content);
    const auto access = block.global_races.asynchronous_access(warp, GlobalRaceDetector::Kind::read);
    for (const Transfer::Row& row : planned.rows) block.global_races.touch(access, lane, row.address, row.bytes);
    block.mbarriers.send([&block, &barrier, lane, ticket = access.ticket, transfer = std::move(planned)] {
      std::fill_n(&block.shared[transfer.offset], transfer.bytes, transfer.fill);
      for (const Transfer::Piece& piece : transfer.pieces)
        std::memcpy(&block.shared[piece.offset], piece.global, piece.bytes);
      block.races.land_on(barrier.agent, transfer.offset, transfer.bytes, content);
      block.global_races.complete(ticket, barrier.agent);
      block.mbarriers.update(barrier, 0, -std::int64_t{transfer.bytes}, lane);
    });
  });
}

void add_floats(std::byte* target, const std::byte* source, u32 bytes) {
  for (u32 at = 0; at < bytes; at += sizeof(float)) {
    float sum = 0;
    float term = 0;
    std::memcpy(&sum, target + at, sizeof sum);
    std::memcpy(&term, source + at, sizeof term);
    sum = add_in_global_memory(sum, term);
    std::memcpy(target + at, &sum, sizeof sum);
  }
}

void check_global_writes(Block& block, const GlobalRaceDetector::Access& access, const Transfer& transfer, int lane) {
  auto piece = transfer.pieces.begin();
  for (const Transfer::Row& row : transfer.rows) {
    for (u32 done = 0; done < row.bytes; done += chunk_bytes, ++piece)
      block.global_races.store(access, lane, row.address + done, piece->bytes, piece->global,
                               &block.shared[piece->offset]);
  }
}

/// Shared memory is read at once, since the race detector forbids changing it before the wait.
template <Direction Kind>
void store(Warp& warp, const Instruction& instruction, Mask active) {
  Block& block = *warp.block;
  for_each_lane(active, [&](int lane) {
    Transfer planned = Copy(warp, instruction, lane, Kind).plan();
    std::vector<u32> chunks;
    for (const Transfer::Piece& piece : planned.pieces) chunks.push_back(piece.offset);
    const auto access = block.global_races.asynchronous_access(
        warp, Kind == Direction::reduce ? GlobalRaceDetector::Kind::atomic_write : GlobalRaceDetector::Kind::write);
    PendingStore pending{lane, warp.committed_store_groups[lane], block.races.tick(), access.ticket, true, {}};
    block.races.read_chunks(warp.thread(lane), RaceDetector::Unit::bulk_store, chunks);
    check_global_writes(block, access, planned, lane);
    const std::byte* const source = &block.shared[planned.offset];
    std::vector<std::byte> snapshot(source, source + planned.bytes);
    pending.land = [bytes = std::move(snapshot), transfer = std::move(planned)] {
      for (const Transfer::Piece& piece : transfer.pieces) {
        const std::byte* const from = &bytes[piece.offset - transfer.offset];
        if constexpr (Kind == Direction::reduce) {
          add_floats(piece.global, from, piece.bytes);
        } else {
          std::memcpy(piece.global, from, piece.bytes);
        }
      }
    };
    if (block.schedule.copies_land_early) std::exchange(pending.land, {})();
    warp.stores.push_back(std::move(pending));
  });
}

void commit_group(Warp& warp, const Instruction&, Mask active) {
  for_each_lane(active, [&](int lane) { ++warp.committed_store_groups[lane]; });
}

/// `mode` is the number of the newest groups that may stay pending.
template <bool OnlyReads>
void wait_group(Warp& warp, const Instruction& instruction, Mask active) {
  RaceDetector& races = warp.block->races;
  RaceDetector::Time oldest_read = races.tick();
  const auto is_awaited = [&](const PendingStore& pending) {
    return (active >> pending.lane & 1) != 0 &&
           warp.committed_store_groups[pending.lane] - pending.group > instruction.mode;
  };
  for (PendingStore& pending : warp.stores) {
    if (is_awaited(pending)) {
      pending.is_reading = false;
      if (!OnlyReads && pending.land) pending.land();
      if (!OnlyReads) warp.block->global_races.complete(pending.ticket, warp.index);
    }
    if (pending.is_reading) oldest_read = std::min(oldest_read, pending.began);
  }
  if (!OnlyReads) std::erase_if(warp.stores, is_awaited);
  races.finish_reads(warp.index, RaceDetector::Unit::bulk_store, oldest_read);
}

Handler decode_copy(Decoder& d) {
  const bool of_tensor = d.take("tensor");
  const int rank = of_tensor ? d.take_one_of({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  if (of_tensor && rank == 0) return nullptr;
  if (of_tensor) d.ignore({"tile"});
  d.instruction.mode = rank;
  const bool prefetches = d.take("prefetch") && d.take("L2");
  const Space target = prefetches ? Space::generic : d.take_space();
  const bool loads = target == Space::shared;
  const bool stores = target == Space::global;
  if (d.take_space() != (stores ? Space::shared : Space::global)) return nullptr;
  if (!prefetches && !d.take(loads ? "mbarrier::complete_tx::bytes" : "bulk_group")) return nullptr;
  // A tensor map holds the type itself.
  const bool reduces = d.take("reduce");
  if (reduces && !(stores && d.take("add") && d.types() == (of_tensor ? std::vector<Type>() : std::vector{f32}))) {
    d.fail("only add.f32 to global memory is emulated in");
  }

  if (loads) d.address(Space::shared);
  if (of_tensor) {
    d.tensor_address(rank);
  } else {
    d.address(Space::global);
  }
  if (stores) d.address(Space::shared);
  if (!of_tensor) d.operands({b32});
  if (loads) d.address(Space::shared);
  if (d.take("L2::cache_hint")) d.operands({b64});
  if (reduces) return store<Direction::reduce>;
  return loads ? load : stores ? store<Direction::store> : no_effect;
}

}  // namespace

Handler decode_bulk_copy(Decoder& d) {
  if (!d.is("cp") || !d.take("bulk")) return nullptr;
  if (!d.take("async")) d.fail("unknown instruction");
  d.require_sm(90);
  d.program().has_asynchronous_units = true;
  if (d.take("commit_group")) return commit_group;
  if (!d.take("wait_group")) return decode_copy(d);
  d.instruction.mode = d.immediate();
  return d.take("read") ? wait_group<true> : wait_group<false>;
}

}  // namespace attnjit::emulator
