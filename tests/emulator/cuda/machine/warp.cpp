#include "machine/warp.h"

#include <algorithm>

#include "fault.h"
#include "machine/block.h"

namespace attnjit::emulator {
namespace {

template <class T>
void blend_lanes(Lanes<T>& target, const T* __restrict values, Mask active) {
  for (int lane = 0; lane < warp_size; ++lane) {
    const T keep = T{(active >> lane) & 1} - 1;
    target[lane] = (target[lane] & keep) | (values[lane] & ~keep);
  }
}

}  // namespace

void Warp::blend(Operand operand, const void* values, Mask active) {
  if (operand.wide) {
    blend_lanes(lanes<std::uint64_t>(operand), static_cast<const std::uint64_t*>(values), active);
  } else {
    blend_lanes(lanes<std::uint32_t>(operand), static_cast<const std::uint32_t*>(values), active);
  }
}

Mask Warp::truth(Operand predicate) {
  const Lanes<std::uint32_t>& values = lanes<bool>(predicate);
  Mask mask = 0;
  for (int lane = 0; lane < warp_size; ++lane) mask |= (values[lane] & 1) << lane;
  return predicate.negated ? ~mask : mask;
}

void Warp::start(Mask threads) {
  alive = threads;
  paths = {{0, threads}};
  for (std::vector<PendingCopy>& pending : copies) pending.clear();
  stores.clear();
  products.start(block->program);
  wake();
}

void Warp::wake() {
  asleep = false;
  failed_poll = {};
  for (Path& path : paths) path.stalled = false;
}

bool Warp::can_run() const { return !parked && !asleep && !std::ranges::all_of(paths, &Path::stalled); }

void Warp::add_path(Path path) {
  if (path.lanes == 0) return;
  auto place = paths.begin();
  while (place != paths.end() && place->position > path.position) ++place;
  if (place != paths.end() && place->position == path.position) {
    *place = {path.position, place->lanes | path.lanes};
  } else {
    paths.insert(place, path);
  }
}

inline void Warp::execute(Mask active) {
  if (products.is_watching()) products.observe(*this, *current, active);
  current->handler(*this, *current, active);
}

void Warp::poll(Path path, Mask active) {
  execute(active);
  add_path({path.position + 1, active});
  if (asleep) std::ranges::find(paths, path.position + 1, &Path::position)->stalled = true;
}

/// Executes an instruction that may split, stall, park or end the path.
void Warp::steer(Path path, Mask active) {
  add_path({path.position + 1, path.lanes & ~active});
  if (current->flow == Flow::branch) return add_path({current->mode, active});
  if (current->flow == Flow::poll) return poll(path, active);
  if (current->flow == Flow::exit) {
    alive &= ~active;
    for (Path& other : paths) other.stalled = false;
    if (alive == 0) block->retire(*this);
    return;
  }
  Mask needed = all_lanes;
  if (current->flow == Flow::members) {
    const Lanes<Mask>& members = lanes<Mask>(current->operands.back());
    Mask included = 0;
    needed = 0;
    for (int lane = 0; lane < warp_size; ++lane) {
      included |= members[lane] & Mask{1} << lane;
      needed |= members[lane] & -((active >> lane) & 1);
    }
    if ((active & ~included) != 0) {
      throw Fault(Fault::Kind::illegal, std::countr_zero(active & ~included), "not in its own member mask");
    }
  }
  if (current->flow == Flow::whole_warp && alive != all_lanes) {
    throw Fault(Fault::Kind::illegal, std::countr_zero(active), "the instruction needs all 32 lanes of the warp");
  }
  if ((needed & alive & ~active) != 0) return add_path({path.position, active, true});
  execute(active);
  add_path({path.position + 1, active});
}

std::int64_t Warp::run(std::int64_t budget) {
  const Instruction* const code = block->program.code.data();
  lanes<std::uint64_t>({wide_clock_row}).fill(clock);
  lanes<std::uint32_t>({clock_row}).fill(static_cast<std::uint32_t>(clock));
  lanes<std::uint64_t>({wide_timer_row}).fill(block->nanoseconds);
  lanes<std::uint32_t>({timer_row}).fill(static_cast<std::uint32_t>(block->nanoseconds));
  std::int64_t spent = 0;
  while (spent < budget && can_run()) {
    auto chosen = paths.end() - 1;
    while (chosen->stalled) --chosen;
    Path path = *chosen;
    const std::uint32_t meeting = chosen == paths.begin() ? ~0U : (chosen - 1)->position;
    paths.erase(chosen);
    for (;; ++path.position) {
      if (path.position == meeting || spent >= budget) {
        add_path(path);
        break;
      }
      ++spent;
      current = &code[path.position];
      const Mask active = current->guarded ? path.lanes & truth(current->guard) : path.lanes;
      if (active == 0) continue;
      if (current->flow != Flow::plain && (current->flow != Flow::whole_warp || active != all_lanes)) {
        steer(path, active);
        break;
      }
      execute(active);
    }
  }
  clock += spent;
  block->nanoseconds += spent;
  return spent;
}

}  // namespace attnjit::emulator
