#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::emulator {

enum class Space : std::uint8_t { generic, global, constant, shared, local, param, reg };

struct Type {
  enum class Kind : std::uint8_t { predicate, bits, unsigned_int, signed_int, ieee, bfloat, e4m3, e5m2 };

  Kind kind = Kind::bits;
  std::uint8_t width = 32;  ///< Of one element, in bits.
  std::uint8_t packed = 1;  ///< Elements in one register.

  bool is_float() const { return kind >= Kind::ieee; }
  bool is_signed() const { return kind == Kind::signed_int; }
  int bytes() const { return width * packed / 8; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type pred{Type::Kind::predicate, 1};
inline constexpr Type b32{Type::Kind::bits, 32};
inline constexpr Type b64{Type::Kind::bits, 64};
inline constexpr Type f16{Type::Kind::ieee, 16};
inline constexpr Type bf16{Type::Kind::bfloat, 16};
inline constexpr Type f32{Type::Kind::ieee, 32};
inline constexpr Type f64{Type::Kind::ieee, 64};

/// Both take a name without its dot.
std::optional<Type> type_named(std::string_view name);
std::optional<Space> space_named(std::string_view name);

struct Argument {
  enum class Kind : std::uint8_t { name, integer, single, real, address, list, pair };

  Kind kind = Kind::integer;
  std::string name;
  std::uint64_t value = 0;  ///< A literal's bits, or the offset from a name.
  bool negated = false;
  std::vector<Argument> items;  ///< Of a list or a pair, or the coordinates in a tensor's address.
};

struct Variable {
  std::string name;
  Space space = Space::reg;
  Type type;
  std::uint64_t alignment = 1;
  std::uint64_t bytes = 0;
  std::uint64_t numbered = 0;  ///< The N of `%r<N>`.
  bool external = false;
  std::vector<Argument> initial;
};

struct Statement {
  enum class Kind : std::uint8_t { instruction, label, targets, scope };

  Kind kind = Kind::instruction;
  int line = 0;
  std::string name;  ///< An opcode with its modifiers, or a label.
  std::optional<Argument> guard;
  std::vector<Argument> arguments;
  std::vector<Variable> variables;  ///< Of a scope.
  std::vector<Statement> body;      ///< Of a scope.
};

struct Function {
  std::string name;
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::uint64_t max_threads = 1024;
  std::uint64_t min_blocks = 1;  ///< On one multiprocessor.
  std::uint64_t max_registers = 0;
  std::vector<std::uint64_t> required_block;  ///< Empty, or three sides.
  Statement scope;
};

struct Source {
  std::string target;  ///< Such as "sm_90a".
  int sm = 0;
  std::vector<Variable> variables;
  std::vector<Function> functions;
};

/// Throws InvalidPtx.
Source parse_ptx(std::string_view text);

}  // namespace attnjit::emulator
