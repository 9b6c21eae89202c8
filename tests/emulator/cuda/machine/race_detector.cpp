#include "machine/race_detector.h"

#include <algorithm>
#include <bit>
#include <string>

#include "fault.h"

namespace attnjit::emulator {

RaceDetector::RaceDetector(std::size_t bytes, int cell_bytes, int warps)
    : cell_shift_(std::countr_zero(static_cast<unsigned>(cell_bytes))),
      written_at_(bytes / cell_bytes + 1),
      writer_(written_at_.size()),
      warps_(warps) {
  for (WarpState& state : warps_) {
    state.read_at.resize(written_at_.size());
    state.readers.resize(written_at_.size());
  }
}

void RaceDetector::start_block() {
  block_start_ = ++now_;
  for (WarpState& state : warps_) {
    state.clock.fill(now_);
    state.settled = now_;
  }
  std::replace(written_at_.begin(), written_at_.end(), in_flight, Time{0});
}

void RaceDetector::write(int thread, std::uint32_t offset, int bytes, Write kind) {
  const Time settled = warps_[thread / warp_size].settled;
  for (std::size_t cell = offset >> cell_shift_; cell < (offset + bytes) >> cell_shift_; ++cell) {
    if (kind == Write::atomic) {
      if (written_at_[cell] < block_start_ || (writer_[cell] & atomic_writer) == 0) check_read(thread, cell, 1);
    } else if (written_at_[cell] >= settled && (kind != Write::same_value || written_at_[cell] == in_flight)) {
      check_last_write(thread, cell, "writes");
    }
    Time last_read = 0;
    for (const WarpState& state : warps_) last_read = std::max(last_read, state.read_at[cell]);
    if (last_read >= settled) check_last_reads(thread, cell);
    written_at_[cell] = kind == Write::asynchronous ? in_flight : now_;
    writer_[cell] = static_cast<std::uint16_t>(thread | (kind == Write::atomic ? atomic_writer : 0));
  }
}

void RaceDetector::land(int thread, std::uint32_t offset, int bytes) {
  std::fill_n(&written_at_[offset >> cell_shift_], bytes >> cell_shift_, now_);
  std::fill_n(&writer_[offset >> cell_shift_], bytes >> cell_shift_, thread);
}

void RaceDetector::release(int warp, Clock& clock) {
  synchronise_warp(warp);
  for (std::size_t i = 0; i < warps_.size(); ++i) clock[i] = std::max(clock[i], warps_[warp].clock[i]);
}

void RaceDetector::acquire(int warp, const Clock& clock) {
  WarpState& state = warps_[warp];
  state.settled = now_;
  for (std::size_t i = 0; i < warps_.size(); ++i) {
    state.clock[i] = std::max(state.clock[i], clock[i]);
    state.settled = std::min(state.settled, state.clock[i]);
  }
}

void RaceDetector::synchronise_warp(int warp) {
  warps_[warp].clock[warp] = ++now_;
  acquire(warp, {});
}

void RaceDetector::synchronise_lanes(int thread, Mask members) {
  ++now_;
  Clock& clock = warps_[thread / warp_size].lane_clocks[thread % warp_size];
  for (; members != 0; members &= members - 1) clock[std::countr_zero(members)] = now_;
}

bool RaceDetector::is_ordered(int earlier_thread, Time time, int thread) const {
  const WarpState& state = warps_[thread / warp_size];
  if (earlier_thread == thread || time < state.clock[earlier_thread / warp_size]) return true;
  return earlier_thread / warp_size == thread / warp_size &&
         time < state.lane_clocks[thread % warp_size][earlier_thread % warp_size];
}

void RaceDetector::check_read(int thread, std::size_t first, int count) const {
  for (std::size_t cell = first; cell < first + count; ++cell) {
    if (written_at_[cell] < block_start_) {
      throw Fault(Fault::Kind::unwritten, thread % warp_size,
                  "nothing has written shared byte " + std::to_string(cell << cell_shift_));
    }
    check_last_write(thread, cell, "reads");
  }
}

void RaceDetector::check_last_write(int thread, std::size_t cell, const char* verb) const {
  const int writer = writer_[cell] & ~atomic_writer;
  if (written_at_[cell] == in_flight) report(thread, cell, verb, writer, "is copying to and has not waited for");
  if (!is_ordered(writer, written_at_[cell], thread)) report(thread, cell, verb, writer, "wrote with no barrier since");
}

void RaceDetector::check_last_reads(int thread, std::size_t cell) const {
  const Clock& clock = warps_[thread / warp_size].clock;
  for (std::size_t warp = 0; warp < warps_.size(); ++warp) {
    const Time time = warps_[warp].read_at[cell];
    if (time < clock[warp]) continue;
    for (Mask lanes = warps_[warp].readers[cell]; lanes != 0; lanes &= lanes - 1) {
      const int reader = static_cast<int>(warp) * warp_size + std::countr_zero(lanes);
      if (!is_ordered(reader, time, thread)) report(thread, cell, "writes", reader, "may still be reading");
    }
  }
}

void RaceDetector::report(int thread, std::size_t cell, const char* verb, int other, const char* other_did) const {
  throw Fault(Fault::Kind::race, thread % warp_size,
              std::string(verb) + " shared byte " + std::to_string(cell << cell_shift_) + ", which thread " +
                  std::to_string(other) + " " + other_did);
}

}  // namespace attnjit::emulator
