#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ptx/syntax.h"

namespace attnjit::emulator {

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_warps = 4;

/// One bit a lane.
using Mask = std::uint32_t;
inline constexpr Mask all_lanes = ~Mask{0};

/// The lowest shared address. It is not zero, so that a null pointer faults.
inline constexpr std::uint32_t shared_base = 1024;

/// A place in a warp's register file, where literals and special registers live too. A row holds 32 bits for each
/// lane, and a wide operand fills two. Predicates are 0 or 1; the bits above a narrower value mean nothing.
struct Operand {
  std::uint32_t row = 0;
  bool wide = false;
  bool negated = false;
  bool is_predicate = false;
};

/// The first rows of every register file. Those with x, y and z take three each.
enum SpecialRow : std::uint8_t {
  tid_row = 0,
  ntid_row = 3,
  ctaid_row = 6,
  nctaid_row = 9,
  laneid_row = 12,
  warpid_row,
  lanemask_eq_row,
  lanemask_lt_row,
  lanemask_le_row,
  lanemask_gt_row,
  lanemask_ge_row,
  dynamic_smem_size_row,
  carry_row,
  clock_row,
  wide_clock_row,
  timer_row = wide_clock_row + 2,
  wide_timer_row,
  first_free_row = wide_timer_row + 2,
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask active);

/// What the scheduler must do about an instruction.
enum class Flow : std::uint8_t {
  plain,
  members,     ///< Waits for the lanes that its last operand names.
  whole_warp,  ///< Waits for every lane, none of which may have exited.
  barrier,     ///< Waits for every live lane, and may park the warp.
  poll,        ///< Tests an mbarrier, and sleeps if that fails.
  branch,
  exit,
};

/// How an instruction may use the registers of a wgmma in flight.
enum class Role : std::uint8_t { ordinary, move, product };

struct Instruction {
  Handler handler = nullptr;
  std::vector<Operand> operands;  ///< In the order written, with lists flattened.
  Operand guard;
  bool guarded = false;
  Flow flow = Flow::plain;
  Role role = Role::ordinary;
  std::uint8_t results = 0;  ///< How many of the first operands it writes.
  Space space = Space::generic;
  bool flush = false;     ///< .ftz
  bool saturate = false;  ///< .sat
  bool relu = false;
  bool is_strong = false;  ///< A load or store that counts as atomic.
  Type type;
  Type source_type;
  std::uint32_t mode = 0;  ///< The handler's own: a comparison, a size, a branch target.
  int line = 0;
  std::array<std::int64_t, 3> offsets{};  ///< Of the address operands.
  int rounding = 0;                       ///< A <cfenv> mode, under which `rounded` runs.
  Handler rounded = nullptr;
};

struct Literal {
  Operand place;
  std::uint64_t bits = 0;
};

struct Parameter {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// A kernel ready to run: calls are inlined, and every name is resolved.
struct Program {
  std::string name;
  std::vector<Instruction> code;
  std::vector<Literal> literals;
  std::vector<Parameter> parameters;
  std::uint32_t rows = first_free_row;
  std::uint64_t parameter_bytes = 0;
  std::uint64_t local_bytes = 0;
  std::uint64_t static_shared_bytes = 0;  ///< With the padding that aligns dynamic shared memory.
  int smallest_shared_write = 16;         ///< In bytes: the race detector need not track anything finer.
  bool has_asynchronous_units = false;    ///< It uses mbarriers, bulk copies or wgmma.
  bool has_products = false;              ///< It uses wgmma.
  int entry_registers = 0;                ///< As in ptxas: the largest setmaxnreg, within the launch bounds.
  std::uint64_t max_threads = 0;
  std::vector<std::uint64_t> required_block;
};

}  // namespace attnjit::emulator
