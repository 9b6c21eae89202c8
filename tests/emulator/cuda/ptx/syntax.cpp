#include "ptx/syntax.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <utility>

#include "fault.h"

namespace attnjit::emulator {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%'; }

class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { scan(); }

  std::string_view peek() const { return token_; }
  int line() const { return line_; }
  [[noreturn]] void fail(const std::string& problem) const { throw InvalidPtx(line_, problem); }

  std::string_view next() {
    if (token_.empty()) fail("the text ends early");
    const std::string_view token = token_;
    scan();
    return token;
  }

  bool take(std::string_view token) { return token_ == token && !next().empty(); }

  void expect(std::string_view token) {
    if (!take(token)) fail("expected '" + std::string(token) + "' before '" + std::string(token_) + "'");
  }

  void skip_past(std::string_view token) {
    while (next() != token) continue;
  }

  void skip_line() {
    rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    scan();
  }

 private:
  /// The length of the text up to and including `closer`.
  std::size_t through(std::string_view closer) const {
    return std::min(rest_.find(closer, 1), rest_.size() - closer.size()) + closer.size();
  }

  std::size_t blank_length() const {
    if (rest_.starts_with("//")) return through("\n");
    if (rest_.starts_with("/*")) return through("*/");
    return !rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0])) != 0 ? 1 : 0;
  }

  std::size_t token_length() const {
    if (rest_.empty()) return 0;
    if (rest_[0] == '"') return through("\"");
    const bool directive = rest_[0] == '.';
    std::size_t end = 1;
    while ((directive || is_word(rest_[0])) && end < rest_.size()) {
      const bool scoped = rest_.substr(end, 2) == "::";
      if (!scoped && !is_word(rest_[end]) && (directive || rest_[end] != '.')) break;
      end += scoped ? 2 : 1;
    }
    return end;
  }

  void scan() {
    while (const std::size_t blank = blank_length()) {
      line_ += static_cast<int>(std::ranges::count(rest_.substr(0, blank), '\n'));
      rest_.remove_prefix(blank);
    }
    token_ = rest_.substr(0, token_length());
    rest_.remove_prefix(token_.size());
  }

  std::string_view rest_;
  std::string_view token_;
  int line_ = 1;
};

class Parser : Tokens {
 public:
  using Tokens::Tokens;

  Source source() {
    Source result;
    while (!peek().empty()) {
      if (peek() == ".version" || peek() == ".address_size" || peek() == ".file") {
        skip_line();
      } else if (take(".target")) {
        if (!peek().starts_with("sm_")) fail("unknown target");
        result.target = peek();
        result.sm = static_cast<int>(std::strtol(result.target.c_str() + 3, nullptr, 10));
        skip_line();
      } else if (take(".section")) {
        skip_past("}");
      } else if (take(".pragma")) {
        skip_past(";");
      } else {
        definition(result);
      }
    }
    if (result.target.empty()) fail("there is no .target");
    return result;
  }

 private:
  Argument number() {
    const bool negative = take("-");
    const std::string text(next());
    const char base = text.size() > 2 && text[0] == '0' ? static_cast<char>(std::tolower(text[1])) : '\0';
    Argument result;
    char* end = nullptr;
    if (base == 'f' || base == 'd') {
      result.kind = base == 'f' ? Argument::Kind::single : Argument::Kind::real;
      result.value = std::strtoull(text.c_str() + 2, &end, 16) ^ (std::uint64_t{negative} << (base == 'f' ? 31 : 63));
    } else if (text.find('.') != std::string::npos) {
      result.kind = Argument::Kind::real;
      result.value = std::bit_cast<std::uint64_t>(std::strtod(text.c_str(), &end) * (negative ? -1 : 1));
    } else {
      result.value = std::strtoull(text.c_str(), &end, 0) * static_cast<std::uint64_t>(negative ? -1 : 1);
    }
    if (*end != '\0' && std::string_view(end) != "U") fail("'" + text + "' is not a number");
    return result;
  }

  std::vector<Argument> arguments(std::string_view closer) {
    std::vector<Argument> result;
    while (!take(closer)) {
      if (!result.empty()) expect(",");
      result.push_back(argument());
    }
    return result;
  }

  Argument argument() {
    Argument result;
    if (peek() == "{" || peek() == "(") {
      result.kind = Argument::Kind::list;
      result.items = arguments(next() == "{" ? "}" : ")");
    } else if (take("[")) {
      result = argument();
      result.kind = Argument::Kind::address;
      if (take(",")) result.items = argument().items;
      expect("]");
    } else if (peek().empty() || peek() == "-" || is_digit(peek()[0])) {
      result = number();
    } else {
      result.kind = Argument::Kind::name;
      result.negated = take("!");
      result.name = next();
      if (result.name == "generic" && take("(")) {  // Global addresses are already generic.
        result.name = next();
        expect(")");
      }
      if (take("+") || peek() == "-") result.value = number().value;
      if (take("|")) return {Argument::Kind::pair, "", 0, false, {result, argument()}};
    }
    return result;
  }

  /// Reads the part of a declaration that all of its names share.
  Variable attributes() {
    Variable result;
    const auto space = space_named(peek().substr(peek().empty() ? 0 : 1));
    if (!space) fail("unknown directive '" + std::string(peek()) + "'");
    next();
    result.space = *space;
    bool of_pointee = false;
    while (peek().starts_with('.')) {
      const std::string_view word = next().substr(1);
      if (const auto type = type_named(word)) {
        result.type = *type;
      } else if (word == "align") {
        const std::uint64_t alignment = number().value;
        if (!std::has_single_bit(alignment)) fail("an alignment must be a power of two");
        if (!of_pointee) result.alignment = alignment;
      } else if (word == "ptr") {
        of_pointee = true;
      } else if (!of_pointee) {
        fail("unknown attribute '." + std::string(word) + "'");
      }
    }
    result.bytes = result.type.bytes();
    result.alignment = std::max(result.alignment, result.bytes);
    return result;
  }

  Variable declarator(Variable result) {
    result.name = next();
    if (take("<")) {
      result.numbered = number().value;
      expect(">");
    }
    while (take("[")) {
      result.bytes *= peek() == "]" ? 0 : number().value;
      expect("]");
    }
    if (take("=")) result.initial = take("{") ? arguments("}") : std::vector{argument()};
    result.bytes = std::max<std::uint64_t>(result.bytes, result.initial.size() * result.type.bytes());
    return result;
  }

  void declaration(std::vector<Variable>& variables, bool external = false) {
    Variable common = attributes();
    common.external = external;
    do variables.push_back(declarator(common));
    while (take(","));
    expect(";");
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> result;
    if (!take("(")) return result;
    while (!take(")")) {
      if (!result.empty()) expect(",");
      result.push_back(declarator(attributes()));
    }
    return result;
  }

  Statement statement() {
    Statement result;
    result.line = line();
    if (take("@")) result.guard = argument();
    result.name = next();
    if (take(":")) {
      result.kind = take(".branchtargets") ? Statement::Kind::targets : Statement::Kind::label;
    }
    if (result.kind != Statement::Kind::label) result.arguments = arguments(";");
    return result;
  }

  Statement scope() {
    Statement result;
    result.kind = Statement::Kind::scope;
    expect("{");
    while (!take("}")) {
      if (peek() == ".loc") {
        skip_line();
      } else if (peek() == ".pragma" || peek() == ";") {
        skip_past(";");
      } else if (peek().starts_with('.')) {
        declaration(result.variables);
      } else {
        result.body.push_back(peek() == "{" ? scope() : statement());
      }
    }
    return result;
  }

  void directive(Function& function) {
    if (take(".noreturn")) return;
    const std::string name(next());
    std::vector<std::uint64_t> sides{number().value};
    while (take(",")) sides.push_back(number().value);
    sides.resize(3, 1);
    if (name == ".maxntid") {
      function.max_threads = sides[0] * sides[1] * sides[2];
    } else if (name == ".reqntid") {
      function.required_block = sides;
    } else if (name == ".minnctapersm") {
      function.min_blocks = sides[0];
    } else if (name == ".maxnreg") {
      function.max_registers = sides[0];
    } else {
      fail("unknown directive '" + name + "'");
    }
  }

  void definition(Source& source) {
    const bool external = take(".extern");
    if (peek() == ".visible" || peek() == ".weak") next();
    if (peek() != ".entry" && peek() != ".func") return declaration(source.variables, external);
    Function function;
    function.is_kernel = next() == ".entry";
    function.results = parameters();
    function.name = next();
    function.parameters = parameters();
    while (peek().starts_with('.')) directive(function);
    if (take(";")) return;
    function.scope = scope();
    source.functions.push_back(std::move(function));
  }
};

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  using enum Type::Kind;
  static constexpr std::pair<std::string_view, Type> types[] = {{"pred", pred},
                                                                {"b8", {bits, 8}},
                                                                {"b16", {bits, 16}},
                                                                {"b32", b32},
                                                                {"b64", b64},
                                                                {"u8", {unsigned_int, 8}},
                                                                {"u16", {unsigned_int, 16}},
                                                                {"u32", {unsigned_int, 32}},
                                                                {"u64", {unsigned_int, 64}},
                                                                {"s8", {signed_int, 8}},
                                                                {"s16", {signed_int, 16}},
                                                                {"s32", {signed_int, 32}},
                                                                {"s64", {signed_int, 64}},
                                                                {"f16", f16},
                                                                {"bf16", bf16},
                                                                {"f32", f32},
                                                                {"f64", f64},
                                                                {"f16x2", {ieee, 16, 2}},
                                                                {"bf16x2", {bfloat, 16, 2}},
                                                                {"e4m3", {e4m3, 8}},
                                                                {"e5m2", {e5m2, 8}},
                                                                {"e4m3x2", {e4m3, 8, 2}},
                                                                {"e5m2x2", {e5m2, 8, 2}}};
  for (const auto& [spelling, type] : types) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::optional<Space> space_named(std::string_view name) {
  if (name == "global") return Space::global;
  if (name == "const") return Space::constant;
  if (name == "shared" || name == "shared::cta" || name == "shared::cluster") return Space::shared;
  if (name == "local") return Space::local;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::param;
  if (name == "reg") return Space::reg;
  return std::nullopt;
}

Source parse_ptx(std::string_view text) { return Parser(text).source(); }

}  // namespace attnjit::emulator
