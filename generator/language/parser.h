#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "generator/language/lexer.h"

namespace attnjit {

inline constexpr int max_nesting = 200;

/// An expression as written. Operators of one precedence form a flat chain, so a long sum is not a deep tree.
struct Syntax {
  enum class Kind : std::uint8_t { number, name, call, index, unary, chain, comparison, conditional, reduction };

  Kind kind = Kind::number;
  Token token{};  ///< The literal, the name, or the first operator.
  /// Of a conditional: value, condition, alternative. Of a reduction: term, then the arguments of `range`.
  std::vector<Syntax> operands{};
  std::vector<Token> operators{};  ///< Between the operands of a chain or comparison. Of a reduction: its counter.

  /// Where the expression starts.
  Location where() const;
};

struct Statement {
  enum class Kind : std::uint8_t { setting, constant, param, tensor, let, function };

  Kind kind = Kind::setting;
  Token name{};
  Token type{};                    ///< Of a param or tensor.
  std::vector<Syntax> axes{};      ///< Of a tensor.
  std::vector<Token> arguments{};  ///< Of a function.
  std::optional<Syntax> value{};
};

/// The results point into `source`.
std::vector<Statement> parse_statements(const Source& source);
Syntax parse_expression(const Source& source);

/// Counts one level of nesting for as long as it lives.
class NestingGuard {
 public:
  NestingGuard(int& depth, Location where);
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;
  ~NestingGuard() { --*depth_; }

 private:
  int* depth_;
};

}  // namespace attnjit
