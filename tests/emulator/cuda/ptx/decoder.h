#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/program.h"

namespace attnjit::emulator {

/// Gives meaning to the names in scope at an instruction.
class Names {
 public:
  virtual ~Names() = default;
  /// A register keeps its own width. A literal or a variable's address takes that of `type`.
  virtual Operand operand(const Argument& argument, Type type) = 0;
  /// Where a variable lives; `Space::reg` for a register.
  virtual Space space_of(const std::string& name) = 0;
};

/// One statement on its way to becoming an instruction. A modifier that nobody takes makes it unknown.
class Decoder {
 public:
  Decoder(const Statement& statement, Names& names, Program& program, int sm);

  /// Throws InvalidPtx unless some family knows the statement and all of its modifiers.
  Instruction decode();

  bool is(std::string_view opcode) const { return opcode_ == opcode; }
  bool take(std::string_view modifier);
  /// The position in `choices` of the modifier found, or -1.
  int take_one_of(std::initializer_list<std::string_view> choices);
  Space take_space();
  void ignore(std::initializer_list<std::string_view> modifiers);
  void ignore_cache_hints();
  void require_sm(int sm) const;
  [[noreturn]] void fail(const std::string& problem) const;

  const std::vector<Type>& types() const { return types_; }
  int arguments_left() const { return static_cast<int>(statement_.arguments.size() - next_); }
  bool next_is_predicate() const;
  const Argument& peek() const;

  /// Each of these consumes arguments and appends their operands to the instruction.
  void operands(std::initializer_list<Type> types);
  /// A list of `count`, or a single value. As in ld, st and cvt, a register may be wider than `type`.
  void values(Type type, std::size_t count = 1);
  /// `a|p`, where a missing predicate is written nowhere.
  void result_pair(Type type);
  /// Returns the space that the address is really in: a call's parameters are local.
  Space address(Space space);
  /// `[map, {coordinates}]`.
  void tensor_address(std::size_t rank);
  std::uint32_t immediate();
  void literal(std::uint64_t value);

  void note_write(Space space, int bytes);
  Program& program() { return program_; }

  Instruction instruction;

 private:
  const Argument& next();
  void append(const Argument& argument, Type type, bool may_be_wider);

  const Statement& statement_;
  Names& names_;
  Program& program_;
  int sm_;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  std::vector<Type> types_;
  std::size_t next_ = 0;
  std::size_t addresses_ = 0;
};

/// The families, one for each file of instructions/. Each returns null for a statement that is not its own.
Handler decode_async_copy(Decoder& decoder);
Handler decode_barrier(Decoder& decoder);
Handler decode_bits(Decoder& decoder);
Handler decode_bulk_copy(Decoder& decoder);
Handler decode_collective(Decoder& decoder);
Handler decode_comparison(Decoder& decoder);
Handler decode_floating(Decoder& decoder);
Handler decode_integer(Decoder& decoder);
Handler decode_matrix(Decoder& decoder);
Handler decode_mbarrier(Decoder& decoder);
Handler decode_memory(Decoder& decoder);
Handler decode_warpgroup(Decoder& decoder);
Handler decode_warpgroup_product(Decoder& decoder);

}  // namespace attnjit::emulator
