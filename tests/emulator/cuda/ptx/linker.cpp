#include "ptx/linker.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "fault.h"
#include "ptx/decoder.h"

namespace attnjit::emulator {
namespace {

constexpr int deepest_call = 32;

/// Returns the offset of a variable added to a segment of `size` bytes.
std::uint64_t place(std::uint64_t& size, std::uint64_t bytes, std::uint64_t alignment) {
  const std::uint64_t offset = (size + alignment - 1) / alignment * alignment;
  size = offset + bytes;
  return offset;
}

std::optional<std::uint32_t> special_row(std::string_view name) {
  static constexpr std::pair<std::string_view, SpecialRow> rows[] = {{"%tid", tid_row},
                                                                     {"%ntid", ntid_row},
                                                                     {"%ctaid", ctaid_row},
                                                                     {"%nctaid", nctaid_row},
                                                                     {"%laneid", laneid_row},
                                                                     {"%warpid", warpid_row},
                                                                     {"%lanemask_eq", lanemask_eq_row},
                                                                     {"%lanemask_lt", lanemask_lt_row},
                                                                     {"%lanemask_le", lanemask_le_row},
                                                                     {"%lanemask_gt", lanemask_gt_row},
                                                                     {"%lanemask_ge", lanemask_ge_row},
                                                                     {"%dynamic_smem_size", dynamic_smem_size_row},
                                                                     {"%clock", clock_row},
                                                                     {"%clock64", wide_clock_row},
                                                                     {"%globaltimer_lo", timer_row},
                                                                     {"%globaltimer", wide_timer_row}};
  const bool has_axis = name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z");
  for (const auto& [spelling, row] : rows) {
    if (spelling == name.substr(0, name.size() - (has_axis ? 2 : 0)) && has_axis == (row < laneid_row)) {
      return row + (has_axis ? name.back() - 'x' : 0);
    }
  }
  return std::nullopt;
}

/// The most registers that the kernel's bounds allow a thread.
int register_limit(const Function& kernel) {
  constexpr std::uint64_t register_file = 65536;
  const std::vector<std::uint64_t>& sides = kernel.required_block;
  const std::uint64_t threads = sides.empty() ? kernel.max_threads : sides[0] * sides[1] * sides[2];
  const std::uint64_t share = register_file / std::max<std::uint64_t>(threads * kernel.min_blocks, 256) / 8 * 8;
  return static_cast<int>(kernel.max_registers != 0 ? kernel.max_registers : share);
}

class Linker : Names {
 public:
  Linker(const Source& source, const Addresses& addresses) : source_(source), addresses_(addresses) {}

  Program link(const Function& kernel) {
    program_.name = kernel.name;
    program_.max_threads = kernel.max_threads;
    program_.required_block = kernel.required_block;
    Scope module{nullptr, &source_.variables, {}, {}, {}};
    module_ = &module;
    Scope signature{&module, nullptr, {}, {}, {}};
    for (const Variable& parameter : kernel.parameters) {
      const std::uint64_t offset = place(program_.parameter_bytes, parameter.bytes, parameter.alignment);
      program_.parameters.push_back({offset, parameter.bytes});
      signature.symbols[parameter.name] = {Space::param, offset, false, {}};
    }
    emit_function(kernel, signature);
    program_.code.emplace_back().flow = Flow::exit;

    for (Instruction& instruction : program_.code) {
      if (instruction.flow == Flow::branch) instruction.mode = labels_[instruction.mode];
    }
    const std::uint64_t dynamic_offset = place(program_.static_shared_bytes, 0, dynamic_alignment_);
    for (const std::size_t index : dynamic_literals_) program_.literals[index].bits += dynamic_offset;
    program_.entry_registers = std::min(program_.entry_registers, register_limit(kernel));
    return std::move(program_);
  }

 private:
  struct Symbol {
    Space space = Space::reg;
    std::uint64_t address = 0;
    bool dynamic = false;  ///< Follows the static shared memory, whose size is known last.
    Operand reg;
  };

  struct Scope {
    Scope* parent;
    const std::vector<Variable>* declared;  ///< They become symbols at first use, so unused ones take no room.
    std::unordered_map<std::string, Symbol> symbols;
    std::unordered_map<std::string, std::uint32_t> labels;
    std::unordered_map<std::string, const Statement*> tables;
  };

  [[noreturn]] void fail(const std::string& problem) const { throw InvalidPtx(line_, problem); }

  Operand new_register(bool wide) {
    return {std::exchange(program_.rows, program_.rows + (wide ? 2 : 1)), wide, false};
  }

  static bool declares(const Variable& variable, const std::string& name) {
    if (variable.numbered == 0) return variable.name == name;
    const std::size_t stem = variable.name.size();
    return name.size() > stem && name.starts_with(variable.name) &&
           name.find_first_not_of("0123456789", stem) == std::string::npos &&
           std::strtoull(name.c_str() + stem, nullptr, 10) < variable.numbered;
  }

  Symbol define(const Variable& variable) {
    if (variable.space == Space::reg) {
      Operand reg = new_register(variable.type.width == 64);
      reg.is_predicate = variable.type == pred;
      return {Space::reg, 0, false, reg};
    }
    if (variable.space == Space::local || variable.space == Space::param) {
      return {Space::local, place(program_.local_bytes, variable.bytes, variable.alignment), false, {}};
    }
    if (variable.space != Space::shared) {
      if (!addresses_.contains(variable.name)) fail("'" + variable.name + "' is not defined by the module");
      return {variable.space, addresses_.at(variable.name), false, {}};
    }
    if (variable.external) {
      dynamic_alignment_ = std::max({dynamic_alignment_, variable.alignment, std::uint64_t{16}});
      return {Space::shared, shared_base, true, {}};
    }
    // Every inlined copy of a function sees the same shared variable.
    const auto [entry, is_new] = shared_offsets_.try_emplace(&variable);
    if (is_new) entry->second = place(program_.static_shared_bytes, variable.bytes, variable.alignment);
    return {Space::shared, shared_base + entry->second, false, {}};
  }

  Symbol find(const std::string& name) {
    for (Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
      if (const auto known = scope->symbols.find(name); known != scope->symbols.end()) return known->second;
      if (scope->declared == nullptr) continue;
      for (const Variable& variable : *scope->declared) {
        if (declares(variable, name)) return scope->symbols[name] = define(variable);
      }
    }
    if (const auto row = special_row(name))
      return {Space::reg, 0, false, {*row, *row == wide_clock_row || *row == wide_timer_row, false}};
    fail("unknown name '" + name + "'");
  }

  Operand literal(std::uint64_t bits, bool wide) {
    const auto [entry, is_new] = literals_[wide ? 1 : 0].try_emplace(bits);
    if (is_new) {
      entry->second = new_register(wide);
      program_.literals.push_back({entry->second, bits});
    }
    return entry->second;
  }

  Space space_of(const std::string& name) override { return find(name).space; }

  Operand operand(const Argument& argument, Type type) override {
    const bool wide = type.width == 64;
    if (argument.kind >= Argument::Kind::address) fail("an operand is not a single value");
    if (argument.kind != Argument::Kind::name) return literal(literal_bits(argument, type), wide);
    if (argument.name == "WARP_SZ") return literal(warp_size, wide);
    if (argument.name == "_") return {sink_.row, wide, false};
    const Symbol symbol = find(argument.name);
    if (symbol.space == Space::reg) return {symbol.reg.row, symbol.reg.wide, argument.negated, symbol.reg.is_predicate};
    if (!symbol.dynamic) return literal(symbol.address + argument.value, wide);
    dynamic_literals_.push_back(program_.literals.size());
    return program_.literals.emplace_back(Literal{new_register(wide), symbol.address + argument.value}).place;
  }

  std::uint32_t new_label() {
    labels_.push_back(0);
    return static_cast<std::uint32_t>(labels_.size() - 1);
  }

  void bind(std::uint32_t label) { labels_[label] = static_cast<std::uint32_t>(program_.code.size()); }

  template <class Value>
  Value find_in(std::unordered_map<std::string, Value> Scope::* table, const std::string& name) const {
    for (const Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
      if ((scope->*table).contains(name)) return (scope->*table).at(name);
    }
    fail("unknown label '" + name + "'");
  }

  void emit(Instruction instruction, const std::optional<Argument>& guard) {
    instruction.line = line_;
    instruction.guarded = guard.has_value();
    if (guard) instruction.guard = operand(*guard, pred);
    program_.code.push_back(std::move(instruction));
  }

  void emit_jump(Flow flow, std::uint32_t label, const std::optional<Argument>& guard) {
    Instruction instruction;
    instruction.flow = flow;
    instruction.mode = label;
    emit(instruction, guard);
  }

  /// A jump table becomes a chain of comparisons, so that a branch only ever splits a warp in two.
  void emit_jump_table(const Statement& jump) {
    if (jump.arguments.size() != 2 || jump.guard) fail("unknown form of brx.idx");
    const Argument chosen{Argument::Kind::name, "<chosen>", 0, false, {}};
    scope_->symbols[chosen.name].reg = new_register(false);
    Statement test;
    test.line = jump.line;
    test.name = "setp.eq.u32";
    test.arguments = {chosen, jump.arguments[0], {}};
    for (const Argument& target : find_in(&Scope::tables, jump.arguments[1].name)->arguments) {
      emit_instruction(test);
      emit_jump(Flow::branch, find_in(&Scope::labels, target.name), chosen);
      ++test.arguments[2].value;
    }
    test.name = "trap";
    test.arguments.clear();
    emit_instruction(test);
  }

  /// Inlining keeps a warp's position a single number, which is what lets lanes reconverge by comparing positions.
  void emit_call(const Statement& call) {
    const std::vector<Argument>& arguments = call.arguments;
    const std::size_t at = !arguments.empty() && arguments[0].kind == Argument::Kind::list ? 1 : 0;
    if (at >= arguments.size()) fail("a call names no function");
    const auto callee = std::ranges::find(source_.functions, arguments[at].name, &Function::name);
    if (callee == source_.functions.end()) fail("unknown function '" + arguments[at].name + "'");
    if (returns_.size() > deepest_call) fail("recursion is not emulated");

    Scope signature{module_, nullptr, {}, {}, {}};
    const auto pass = [&](const std::vector<Variable>& formal, const std::vector<Argument>& actual) {
      if (formal.size() != actual.size()) fail("a call does not match '" + callee->name + "'");
      for (std::size_t i = 0; i < formal.size(); ++i) signature.symbols[formal[i].name] = find(actual[i].name);
    };
    const std::vector<Argument> none;
    pass(callee->results, at == 1 ? arguments[0].items : none);
    pass(callee->parameters, at + 1 < arguments.size() ? arguments[at + 1].items : none);

    const std::uint32_t after = new_label();
    if (std::optional<Argument> skip = call.guard) {
      skip->negated = !skip->negated;
      emit_jump(Flow::branch, after, skip);
    }
    emit_function(*callee, signature);
    bind(after);
  }

  void emit_instruction(const Statement& statement) {
    line_ = statement.line;
    const auto is = [&](const std::string& opcode) {
      return statement.name == opcode || statement.name == opcode + ".uni";
    };
    if (is("bra") && statement.arguments.size() == 1) {
      emit_jump(Flow::branch, find_in(&Scope::labels, statement.arguments[0].name), statement.guard);
    } else if (is("ret") || is("exit")) {
      emit_jump(is("ret") && returns_.size() > 1 ? Flow::branch : Flow::exit, returns_.back(), statement.guard);
    } else if (is("brx.idx")) {
      emit_jump_table(statement);
    } else if (is("call")) {
      emit_call(statement);
    } else {
      emit(Decoder(statement, *this, program_, source_.sm).decode(), statement.guard);
    }
  }

  void emit_scope(const Statement& block, Scope& parent) {
    Scope scope{&parent, &block.variables, {}, {}, {}};
    Scope* const outer = std::exchange(scope_, &scope);
    for (const Statement& statement : block.body) {
      if (statement.kind == Statement::Kind::label) scope.labels[statement.name] = new_label();
      if (statement.kind == Statement::Kind::targets) scope.tables[statement.name] = &statement;
    }
    for (const Statement& statement : block.body) {
      if (statement.kind == Statement::Kind::label) bind(scope.labels[statement.name]);
      if (statement.kind == Statement::Kind::scope) emit_scope(statement, scope);
      if (statement.kind == Statement::Kind::instruction) emit_instruction(statement);
    }
    scope_ = outer;
  }

  void emit_function(const Function& function, Scope& signature) {
    returns_.push_back(new_label());
    emit_scope(function.scope, signature);
    bind(returns_.back());
    returns_.pop_back();
  }

  const Source& source_;
  const Addresses& addresses_;
  Program program_;
  Operand sink_ = new_register(true);
  Scope* module_ = nullptr;
  Scope* scope_ = nullptr;
  int line_ = 0;
  std::vector<std::uint32_t> labels_;
  std::vector<std::uint32_t> returns_;
  std::array<std::unordered_map<std::uint64_t, Operand>, 2> literals_;  ///< Narrow, then wide.
  std::unordered_map<const Variable*, std::uint64_t> shared_offsets_;
  std::vector<std::size_t> dynamic_literals_;
  std::uint64_t dynamic_alignment_ = 1;
};

}  // namespace

std::uint64_t literal_bits(const Argument& literal, Type type) {
  if (type == pred) return literal.value != 0 ? 1 : 0;
  if (type == f32 && literal.kind == Argument::Kind::real) {
    return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
  }
  if (type == f64 && literal.kind == Argument::Kind::single) {
    return std::bit_cast<std::uint64_t>(double{std::bit_cast<float>(static_cast<std::uint32_t>(literal.value))});
  }
  return literal.value;
}

Program link_kernel(const Source& source, const Function& kernel, const Addresses& addresses) {
  return Linker(source, addresses).link(kernel);
}

}  // namespace attnjit::emulator
