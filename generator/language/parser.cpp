#include "generator/language/parser.h"

#include <map>

#include "support/errors.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// Python's, loosest first.
enum Precedence : std::uint8_t {
  none,
  disjunction,
  conjunction,
  negation,
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  product,
  prefix
};

Precedence precedence_of(const Token& token) {
  static const std::map<std::string_view, Precedence> table = {
      {"or", disjunction}, {"and", conjunction}, {"==", comparison}, {"!=", comparison}, {"<", comparison},
      {"<=", comparison},  {">", comparison},    {">=", comparison}, {"|", bit_or},      {"^", bit_xor},
      {"&", bit_and},      {"<<", shift},        {">>", shift},      {"+", sum},         {"-", sum},
      {"*", product},      {"/", product},       {"//", product},    {"%", product}};
  if (token.kind != Token::Kind::symbol) return none;
  const auto found = table.find(token.text);
  return found == table.end() ? none : found->second;
}

Syntax around(Syntax::Kind kind, const Token& token, Syntax first) {
  Syntax node{kind, token};
  node.operands.push_back(std::move(first));
  return node;
}

class Parser {
 public:
  explicit Parser(const Source& source) : tokens_(tokenize(source)) {}

  std::vector<Statement> statements() {
    std::vector<Statement> result;
    while (peek().kind != Token::Kind::file_end) {
      if (peek().kind != Token::Kind::line_end && !peek().is(";")) result.push_back(statement());
      finish_line();
    }
    return result;
  }

  Syntax lone_expression() {
    Syntax result = expression();
    while (peek().kind != Token::Kind::file_end) finish_line();
    return result;
  }

 private:
  const Token& peek() const { return tokens_[next_]; }
  const Token& take() { return tokens_[next_++]; }

  bool accept(std::string_view symbol) {
    if (!peek().is(symbol)) return false;
    ++next_;
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string found = peek().text.empty() ? "the end of the line" : fmt::format("'{:.40}'", peek().text);
    reject_at(peek().where, fmt::format("expected {}, but found {}", what, found));
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) expected(fmt::format("'{}'", symbol));
  }

  const Token& name(std::string_view what) {
    if (peek().kind != Token::Kind::name) expected(what);
    return take();
  }

  void finish_line() {
    if (peek().is("=")) reject_at(peek().where, "unexpected '='; did you mean '=='?");
    const bool semicolon = accept(";");
    if (peek().kind != Token::Kind::line_end)
      expected(semicolon ? "one statement a line" : "an operator or the end of the line");
    ++next_;
  }

  /// Items up to `closer`, with commas between them and perhaps after the last.
  template <class Read>
  auto list(std::string_view closer, const Read& read) {
    std::vector<std::remove_cvref_t<decltype(read())>> items;
    while (!accept(closer)) {
      items.push_back(read());
      if (!peek().is(closer) && !accept(",")) expected(fmt::format("',' or '{}'", closer));
    }
    return items;
  }

  Statement statement() {
    using Kind = Statement::Kind;
    static const std::map<std::string_view, Kind> keywords = {{"const", Kind::constant},
                                                              {"param", Kind::param},
                                                              {"tensor", Kind::tensor},
                                                              {"let", Kind::let},
                                                              {"fn", Kind::function}};
    Statement result{.name = name("a setting or a declaration")};
    if (const auto keyword = keywords.find(result.name.text); keyword != keywords.end()) {
      result.kind = keyword->second;
      result.name = name("a name");
    } else if (peek().kind == Token::Kind::name) {
      const std::string hint = suggestion(result.name.text, {"const", "param", "tensor", "let", "fn"});
      if (!hint.empty()) reject_at(result.name.where, fmt::format("unknown statement '{}'{}", result.name.text, hint));
    }
    const bool typed = result.kind == Kind::param || result.kind == Kind::tensor;
    if (typed) {
      expect(":");
      result.type = name("a type");
    }
    if (result.kind == Kind::tensor) {
      expect("[");
      result.axes = list("]", [&] { return expression(); });
    }
    if (result.kind == Kind::function) {
      expect("(");
      result.arguments = list(")", [&] { return name("an argument's name"); });
    }
    if (!typed || peek().is("=")) {
      expect("=");
      result.value = expression();
    }
    return result;
  }

  Syntax expression() {
    const NestingGuard guard(depth_, peek().where);
    Syntax value = binary(disjunction);
    if (!peek().is("if")) return value;
    Syntax choice = around(Syntax::Kind::conditional, take(), std::move(value));
    choice.operands.push_back(binary(disjunction));
    expect("else");
    choice.operands.push_back(expression());
    return choice;
  }

  /// An expression whose operators all bind at least as tightly as `loosest`.
  Syntax binary(int loosest) {
    Syntax left = unary(loosest);
    for (Precedence level = precedence_of(peek()); level >= loosest; level = precedence_of(peek())) {
      left = around(level == comparison ? Syntax::Kind::comparison : Syntax::Kind::chain, peek(), std::move(left));
      while (precedence_of(peek()) == level) {
        left.operators.push_back(take());
        left.operands.push_back(binary(level + 1));
      }
    }
    return left;
  }

  Syntax unary(int loosest) {
    if (peek().is("not") || peek().is("-") || peek().is("+") || peek().is("~")) {
      const Token& sign = take();
      const NestingGuard guard(depth_, sign.where);
      return around(Syntax::Kind::unary, sign,
                    sign.is("not") && loosest <= negation ? binary(negation) : unary(prefix));
    }
    Syntax base = primary();
    if (!peek().is("**")) return base;
    const NestingGuard guard(depth_, peek().where);
    Syntax power = around(Syntax::Kind::chain, peek(), std::move(base));
    power.operators.push_back(take());
    power.operands.push_back(unary(prefix));
    return power;
  }

  Syntax primary() {
    if (accept("(")) {
      Syntax inner = expression();
      expect(")");
      return inner;
    }
    if (peek().kind == Token::Kind::integer || peek().kind == Token::Kind::real) return {Syntax::Kind::number, take()};
    const Token& word = name("a value");
    if (accept("(")) return call(word);
    if (accept("[")) return {Syntax::Kind::index, word, list("]", [&] { return expression(); })};
    return {Syntax::Kind::name, word};
  }

  Syntax call(const Token& function) {
    if (accept(")")) return {Syntax::Kind::call, function};
    Syntax result = around(Syntax::Kind::call, function, expression());
    if (peek().text == "for") return reduction(std::move(result));
    if (!peek().is(")") && !accept(",")) expected("',' or ')'");
    add_arguments(result);
    return result;
  }

  void add_arguments(Syntax& call) {
    for (Syntax& argument : list(")", [&] { return expression(); })) call.operands.push_back(std::move(argument));
  }

  /// What follows the term in `sum(term for i in range(...))`. Elsewhere these words are ordinary names.
  Syntax reduction(Syntax result) {
    const auto expect_word = [&](std::string_view word) {
      if (peek().text != word) expected(fmt::format("'{}', as in 'for i in range(4)'", word));
      ++next_;
    };
    result.kind = Syntax::Kind::reduction;
    expect_word("for");
    result.operators.push_back(name("a name"));
    expect_word("in");
    expect_word("range");
    expect("(");
    add_arguments(result);
    expect(")");
    return result;
  }

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

Location Syntax::where() const {
  const bool infix = kind == Kind::chain || kind == Kind::comparison || kind == Kind::conditional;
  return infix ? operands.front().where() : token.where;
}

std::vector<Statement> parse_statements(const Source& source) { return Parser(source).statements(); }
Syntax parse_expression(const Source& source) { return Parser(source).lone_expression(); }

NestingGuard::NestingGuard(int& depth, Location where) : depth_(&depth) {
  // The whole expression holds the first guard, and is not yet a level of nesting.
  if (depth > max_nesting)
    reject_at(where, fmt::format("expressions may have at most {} levels of nesting", max_nesting));
  ++depth;
}

}  // namespace attnjit
