#include "machine/block.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "fault.h"

namespace attnjit::emulator {
namespace {

/// A block that runs longer is taken to be spinning on something that will never come.
constexpr std::int64_t most_instructions = std::int64_t{1} << 28;
/// The first block of a persistent grid may take every work item.
constexpr std::int64_t most_persistent_instructions = std::int64_t{1} << 32;
/// How often every poll may fail, with no mbarrier changing, before the block is taken to be stuck.
constexpr int most_idle_rounds = 200;
/// From this round on, each advances the clock by far more, so that a kernel's own watchdog fires first.
constexpr int first_stalled_round = 4;
constexpr std::uint64_t stalled_round_nanoseconds = 50'000'000;

Dimensions unflatten(std::uint64_t index, const Dimensions& sides) {
  return {static_cast<std::uint32_t>(index % sides[0]), static_cast<std::uint32_t>(index / sides[0] % sides[1]),
          static_cast<std::uint32_t>(index / sides[0] / sides[1])};
}

std::string describe(Fault::Kind kind) {
  constexpr std::array names = {"out-of-bounds access",
                                "misaligned access",
                                "read of unwritten shared memory",
                                "shared-memory race",
                                "global-memory race",
                                "deadlock",
                                "illegal instruction",
                                "trap",
                                "asynchronous operation in flight"};
  return names.at(static_cast<std::size_t>(kind));
}

}  // namespace

Block::Block(const Launch& of_launch, GlobalMemory& memory, Schedule chosen, bool finds_global_races)
    : launch(of_launch),
      program(*launch.program),
      global(memory),
      schedule(chosen),
      parameters(launch.parameters),
      shared(program.static_shared_bytes + launch.dynamic_shared_bytes),
      local(program.local_bytes * launch.threads()),
      warps((launch.threads() + warp_size - 1) / warp_size),
      races(shared.size(), program.smallest_shared_write, static_cast<int>(warps.size()),
            program.has_asynchronous_units),
      global_races(races, finds_global_races),
      mbarriers(*this) {
  Warp::Row unset{};
  unset.words.fill(~0U);
  for (Warp& warp : warps) {
    warp.block = this;
    warp.index = static_cast<int>(&warp - warps.data());
    warp.rows.assign(program.rows, unset);
    fill_constant_rows(warp);
  }
}

void Block::fill_constant_rows(Warp& warp) const {
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto set = [&](int row, std::uint32_t value) { warp.rows[row].words[lane] = value; };
    const Dimensions thread = unflatten(warp.thread(lane), launch.block);
    for (int axis = 0; axis < 3; ++axis) {
      set(tid_row + axis, thread[axis]);
      set(ntid_row + axis, launch.block[axis]);
      set(nctaid_row + axis, launch.grid[axis]);
    }
    const Mask own = Mask{1} << lane;
    set(laneid_row, lane);
    set(warpid_row, warp.index);
    set(lanemask_eq_row, own);
    set(lanemask_lt_row, own - 1);
    set(lanemask_le_row, own | (own - 1));
    set(lanemask_gt_row, ~(own | (own - 1)));
    set(lanemask_ge_row, ~(own - 1));
    set(dynamic_smem_size_row, launch.dynamic_shared_bytes);
    for (const Literal& literal : program.literals) warp.set(literal.place, lane, literal.bits);
  }
}

void Block::run(const Dimensions& index) {
  races.start_block();
  global_races.start_block(index);
  barriers = {};
  stall_.clear();
  mbarriers.start_block();
  warpgroups.start_block(warps.size(), program.entry_registers);
  if (program.has_products) std::ranges::fill(shared, std::byte{0xFF});  // A wgmma may read what nothing wrote.
  std::ranges::fill(local, std::byte{0xFF});
  for (Warp& warp : warps) {
    const int threads = std::min(warp_size, static_cast<int>(launch.threads()) - warp.thread(0));
    warp.start(all_lanes >> (warp_size - threads));
    for (int axis = 0; axis < 3; ++axis) warp.rows[ctaid_row + axis].words.fill(index[axis]);
    live_warps_ |= Mask{1} << warp.index;
  }
  turn_ = schedule.warps == Schedule::Order::descending ? 0 : warps.size() - 1;
  try {
    run_warps();
    finish();
  } catch (const Fault& fault) {
    const Warp& warp = warps[turn_];
    const bool gave_up = fault.kind == Fault::Kind::trap && !stall_.empty();
    throw Fault(fault.kind, fault.lane,
                describe(fault.kind) + " in kernel " + program.name + ", block " + describe(index) + ", thread " +
                    describe(unflatten(warp.thread(fault.lane), launch.block)) + ", PTX line " +
                    std::to_string(warp.current->line) + ": " + fault.what() + (gave_up ? " while " + stall_ : ""));
  }
}

Warp* Block::next_warp() {
  std::size_t candidate = turn_;
  if (schedule.warps == Schedule::Order::scattered) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    candidate = random_ >> 40;
  }
  const std::size_t step = schedule.warps == Schedule::Order::descending ? warps.size() - 1 : 1;
  for (std::size_t tried = 0; tried < warps.size(); ++tried) {
    candidate = (candidate + step) % warps.size();
    if (!warps[candidate].can_run()) continue;
    turn_ = candidate;
    return &warps[turn_];
  }
  return nullptr;
}

/// For when no warp can run. A poll need not be in a loop, so its failure is not yet a deadlock.
bool Block::wake_pollers() {
  if (std::ranges::none_of(warps, [](const Warp& warp) { return warp.failed_poll.barrier != nullptr; })) return false;
  if (mbarriers.land_one()) return true;
  const bool any_asleep = std::ranges::any_of(warps, &Warp::asleep);
  const int idle_rounds = any_asleep ? 0 : mbarriers.count_idle_round();
  if (idle_rounds > most_idle_rounds) return false;
  if (idle_rounds == first_stalled_round) stall_ = describe_waits();
  if (idle_rounds >= first_stalled_round) nanoseconds += stalled_round_nanoseconds;
  for (Warp& warp : warps) {
    warp.asleep = false;  // First only the lanes that held back go on.
    if (!any_asleep) warp.wake();
  }
  return true;
}

void Block::run_warps() {
  const std::int64_t limit = program.has_asynchronous_units ? most_persistent_instructions : most_instructions;
  std::int64_t spent = 0;
  do {
    while (Warp* const warp = next_warp()) {
      spent += warp->run(schedule.turn);
      if (spent > limit && warp->alive != 0) {
        throw Fault(Fault::Kind::deadlock, std::countr_zero(warp->alive),
                    "the block is still running after " + std::to_string(limit) + " warp instructions");
      }
    }
  } while (live_warps_ != 0 && wake_pollers());
  if (live_warps_ != 0) report_deadlock();
}

/// The next block may be given this shared memory at once.
void Block::finish() {
  if (mbarriers.has_copies_in_transit()) {
    throw Fault(Fault::Kind::in_flight, 0, "the block ends before a copy to shared memory has been waited for");
  }
  for (Warp& warp : warps) {
    for (const PendingStore& store : warp.stores) {
      if (store.is_reading) {
        blame(warp, Fault::Kind::in_flight, store.lane, "the block ends before a bulk store has been waited for");
      }
      if (store.land) store.land();
    }
    if (warpgroups.is_behind(warp)) {
      blame(warp, Fault::Kind::illegal, 0, "skipped a wgmma or setmaxnreg that others in its warpgroup ran");
    }
  }
}

void Block::blame(const Warp& warp, Fault::Kind kind, int lane, const std::string& detail) {
  turn_ = warp.index;
  throw Fault(kind, lane, detail);
}

/// Causes are looked for before their effects: most warps only wait for the one that is stuck.
void Block::report_deadlock() {
  constexpr Fault::Kind deadlock = Fault::Kind::deadlock;
  for (Warp& warp : warps) {
    if (warpgroups.lacks_registers(warp))
      blame(warp, deadlock, 0, "setmaxnreg.inc waits for registers that nobody frees");
    if (warp.alive == 0 || warp.parked || warp.failed_poll.barrier != nullptr) continue;
    warp.current = &program.code[warp.paths.back().position];
    blame(warp, deadlock, std::countr_zero(warp.paths.back().lanes),
          "waits for lanes of its warp that wait at PTX line " +
              std::to_string(program.code[warp.paths.front().position].line));
  }
  const auto poller = std::ranges::find_if(warps, [](const Warp& warp) { return warp.failed_poll.barrier != nullptr; });
  if (poller == warps.end()) {
    const Warp& first = warps[std::countr_zero(live_warps_)];
    blame(first, deadlock, std::countr_zero(first.alive), "too few threads reach the barrier");
  }
  blame(*poller, deadlock, poller->failed_poll.lane, describe_waits());
}

std::string Block::describe_waits() {
  std::string waits;
  std::string previous;
  for_each_lane(live_warps_, [&](int index) {
    Warp& warp = warps[index];
    const Mbarrier* const barrier = warp.failed_poll.barrier;
    if (barrier != nullptr) warp.current = warp.failed_poll.instruction;
    const std::string wait = " waits at PTX line " + std::to_string(warp.current->line) + " for " +
                             (barrier != nullptr ? barrier->describe() : "a barrier");
    if (wait != previous) waits += (waits.empty() ? "warp " : "; warp ") + std::to_string(index) + wait;
    previous = wait;
  });
  return waits;
}

void Block::try_release(Barrier& barrier) {
  const bool whole_block = barrier.expected_threads == 0;
  const auto arrived_threads = static_cast<std::uint32_t>(std::popcount(barrier.arrived) * warp_size);
  if (whole_block ? (live_warps_ & ~barrier.arrived) != 0 : arrived_threads < barrier.expected_threads) return;
  if (whole_block && barrier.waiting == live_warps_) races.synchronise_block();
  for_each_lane(barrier.waiting, [&](int index) {
    Warp& warp = warps[index];
    races.acquire(index, barrier.clock);
    if (barrier.on_release != nullptr) barrier.on_release(warp, *warp.current, warp.alive);
    warp.parked = false;
  });
  barrier = {};
}

void Block::retire(const Warp& warp) {
  live_warps_ &= ~(Mask{1} << warp.index);
  for (Barrier& barrier : barriers) {
    if (barrier.arrived != 0) try_release(barrier);
  }
}

Lanes<std::uint32_t> Block::read_shared(Warp& warp, const Instruction& instruction, Operand base, Mask active,
                                        int bytes) {
  Lanes<std::uint32_t> offsets{};
  const auto all_valid = [&]<class Address>(const Lanes<Address>& addresses) {
    const auto displacement = static_cast<Address>(instruction.offsets[0] - shared_base);
    Address any_bits = 0;
    std::uint32_t highest = 0;
    for (int lane = 0; lane < warp_size; ++lane) {
      const Address offset = (addresses[lane] + displacement) & -Address{(active >> lane) & 1};
      offsets[lane] = static_cast<std::uint32_t>(offset);
      highest = std::max(highest, static_cast<std::uint32_t>(offset));
      any_bits |= offset;
    }
    return std::uint64_t{highest} + bytes <= shared.size() && any_bits <= ~0U && (any_bits & (bytes - 1)) == 0;
  };
  const bool vouched_for =
      instruction.space == Space::shared &&
      (base.wide ? all_valid(warp.lanes<std::uint64_t>(base)) : all_valid(warp.lanes<std::uint32_t>(base)));
  if (!vouched_for) {
    for_each_lane(active, [&](int lane) {
      Space space = instruction.space;
      std::uint64_t address = address_in(warp, base, instruction.offsets[0], lane);
      const std::byte* const place = locate(space, address, bytes, warp.thread(lane));
      if (space != Space::shared) reject_access(space, address, bytes, warp.thread(lane));
      offsets[lane] = shared_offset(place);
    });
  }
  races.read(warp.index, active, offsets, bytes);
  return offsets;
}

std::uint32_t Block::locate_shared(Space space, std::uint64_t address, std::uint32_t bytes, int alignment, int thread) {
  const std::byte* const place = locate(space, address, 1, thread);
  if (space != Space::shared) throw Fault(Fault::Kind::out_of_bounds, thread % warp_size, "the address is not shared");
  const std::uint32_t offset = shared_offset(place);
  const bool aligned = address % alignment == 0;
  if (aligned && bytes <= shared.size() - offset) return offset;
  throw Fault(aligned ? Fault::Kind::out_of_bounds : Fault::Kind::misaligned, thread % warp_size,
              std::to_string(bytes) + " bytes at shared byte " + std::to_string(offset) + " of " +
                  std::to_string(shared.size()) +
                  (aligned ? "" : " need an alignment of " + std::to_string(alignment)));
}

void Block::reject_access(Space space, std::uint64_t address, int bytes, int thread) const {
  std::string place;
  if (space == Space::shared) {
    place = "shared byte " + std::to_string(static_cast<std::int64_t>(address - shared_base)) + " of " +
            std::to_string(shared.size());
  } else if (space == Space::local || space == Space::param) {
    place = (space == Space::local ? "local byte " : "parameter byte ") + std::to_string(address) + " of " +
            std::to_string(space == Space::local ? program.local_bytes : parameters.size());
  } else {
    place = GlobalMemory::describe(address);
  }
  throw Fault(address % bytes != 0 ? Fault::Kind::misaligned : Fault::Kind::out_of_bounds, thread % warp_size,
              std::to_string(bytes) + " bytes at " + place);
}

void execute(const Launch& launch, GlobalMemory& memory, Schedule schedule, bool finds_global_races) {
  const std::uint64_t count = std::uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  // Any step that is coprime with the count visits every block once.
  std::uint64_t step = schedule.blocks == Schedule::Order::descending ? count - 1 : 1;
  if (schedule.blocks == Schedule::Order::scattered) step = count / 3 + 1;
  while (std::gcd(step, count) != 1) ++step;
  std::uint64_t index = schedule.blocks == Schedule::Order::ascending ? 0 : step % count;
  Block block(launch, memory, schedule, finds_global_races);
  for (std::uint64_t done = 0; done < count; ++done, index = (index + step) % count) {
    block.run(unflatten(index, launch.grid));
  }
}

}  // namespace attnjit::emulator
