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
  synchronise_block();
  block_start_ = now_;
  std::replace(written_at_.begin(), written_at_.end(), in_flight, Time{0});
}

/// A fixed count lets the compiler treat the cells of one access as a vector.
template <int Count>
void RaceDetector::read_cells(int warp, Mask lanes, const Lanes<std::uint32_t>& offsets) {
  WarpState& state = warps_[warp];
  const Time* const written_at = written_at_.data();
  Time* const read_at = state.read_at.data();
  Mask* const readers = state.readers.data();
  const Time start = block_start_;
  const Time span = state.settled - start;
  const Time synchronised = state.clock[warp];
  const Time now = now_;
  const int shift = cell_shift_;
  std::array<Time, Count> newest_write{};  // Counted from `start`, so an unwritten cell wraps and looks newest.
  const auto record = [&](std::size_t first, Mask own) {
#pragma GCC unroll 1
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (std::size_t i = 0; i < Count; ++i) {
      newest_write[i] = std::max(newest_write[i], written_at[first + i] - start);
      readers[first + i] = (readers[first + i] & -Mask{read_at[first + i] >= synchronised}) | own;
      read_at[first + i] = now;
    }
  };
  std::uint32_t differences = 0;
  for (const std::uint32_t offset : offsets) differences |= offset ^ offsets[0];
  if (differences == 0) {
    record(offsets[0] >> shift, lanes);
  } else {
    for_each_lane(lanes, [&](int lane) { record(offsets[lane] >> shift, Mask{1} << lane); });
  }
  if (std::ranges::max(newest_write) < span) return;
  for_each_lane(lanes, [&](int lane) { check_read(warp * warp_size + lane, offsets[lane] >> shift, Count); });
}

void RaceDetector::read(int warp, Mask lanes, const Lanes<std::uint32_t>& offsets, int bytes) {
  switch (bytes >> cell_shift_) {
    case 16:
      return read_cells<16>(warp, lanes, offsets);
    case 8:
      return read_cells<8>(warp, lanes, offsets);
    case 4:
      return read_cells<4>(warp, lanes, offsets);
    case 2:
      return read_cells<2>(warp, lanes, offsets);
    default:
      return read_cells<1>(warp, lanes, offsets);
  }
}

template <int Count>
void RaceDetector::write_cells(int thread, std::size_t first, Write kind) {
  std::array<Time, Count> last_access{};
  std::copy_n(&written_at_[first], Count, last_access.begin());
  for (const WarpState& state : warps_) {
    const Time* const read_at = &state.read_at[first];
    for (int i = 0; i < Count; ++i) last_access[i] = std::max(last_access[i], read_at[i]);
  }
  if (kind == Write::atomic || std::ranges::max(last_access) >= warps_[thread / warp_size].settled) {
    for (int i = 0; i < Count; ++i) check_write(thread, first + i, kind);
  }
  std::fill_n(&written_at_[first], Count, kind == Write::asynchronous ? in_flight : now_);
  std::fill_n(&writer_[first], Count, thread | (kind == Write::atomic ? atomic_writer : 0));
}

void RaceDetector::write(int thread, std::uint32_t offset, int bytes, Write kind) {
  switch (bytes >> cell_shift_) {
    case 16:
      return write_cells<16>(thread, offset >> cell_shift_, kind);
    case 8:
      return write_cells<8>(thread, offset >> cell_shift_, kind);
    case 4:
      return write_cells<4>(thread, offset >> cell_shift_, kind);
    case 2:
      return write_cells<2>(thread, offset >> cell_shift_, kind);
    default:
      return write_cells<1>(thread, offset >> cell_shift_, kind);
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

void RaceDetector::synchronise_block() {
  ++now_;
  for (WarpState& state : warps_) {
    state.clock.fill(now_);
    state.settled = now_;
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
  const WarpState& state = warps_[thread / warp_size];
  for (std::size_t cell = first; cell < first + count; ++cell) {
    if (written_at_[cell] < block_start_) {
      throw Fault(Fault::Kind::unwritten, thread % warp_size,
                  "nothing has written shared byte " + std::to_string(cell << cell_shift_));
    }
    if (written_at_[cell] >= state.clock[(writer_[cell] & ~atomic_writer) / warp_size]) {
      check_last_write(thread, cell, "reads");
    }
  }
}

void RaceDetector::check_write(int thread, std::size_t cell, Write kind) const {
  if (kind == Write::atomic) {
    if (written_at_[cell] < block_start_ || (writer_[cell] & atomic_writer) == 0) check_read(thread, cell, 1);
  } else if (kind != Write::same_value || written_at_[cell] == in_flight) {
    check_last_write(thread, cell, "writes");
  }
  check_last_reads(thread, cell);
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
