#include "compiler/lint.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <vector>

#include "machine/machine.h"
#include "support/errors.h"
#include "support/text.h"

namespace attnjit::metal_emulator {
namespace {

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

struct Token {
  bool is(std::string_view options) const {
    return fmt::format(" {} ", options).find(fmt::format(" {} ", text)) != std::string::npos;
  }

  std::string_view text;
  std::string_view file;
  int line;
  bool follows_space;
  bool starts_line;
};

/// Words and single characters, without comments, strings, includes and pragmas.
std::vector<Token> tokenise(std::string_view source) {
  std::vector<Token> tokens;
  std::string_view file = "program_source";
  int line = 1;
  bool starts_line = true;
  for (std::size_t at = 0; at < source.size();) {
    const std::string_view rest = source.substr(at);
    std::size_t length = 1;
    if (rest.starts_with("#line ")) {
      length = rest.find('\n');
      line = std::stoi(std::string(rest.substr(6, length - 6))) - 1;
      file = rest.substr(rest.find('"') + 1, length - rest.find('"') - 2);
    } else if (rest.starts_with("//") || rest.starts_with("#include") || rest.starts_with("#pragma")) {
      length = std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      length = std::min(rest.find("*/"), rest.size()) + 2;
    } else if (rest[0] == '"') {
      length = std::min(rest.find('"', 1), rest.size()) + 1;
    } else if (std::isspace(static_cast<unsigned char>(rest[0])) == 0) {
      while (is_word(rest[0]) && length < rest.size() && is_word(rest[length])) ++length;
      tokens.push_back({rest.substr(0, length), file, line, starts_line || source[at - 1] == ' ', starts_line});
      starts_line = false;
    }
    starts_line |= rest[0] == '\n';
    line += static_cast<int>(std::ranges::count(rest.substr(0, length), '\n'));
    at += length;
  }
  return tokens;
}

class Linter {
 public:
  explicit Linter(std::string_view source) : tokens_(tokenise(source)) {}

  void check() const {
    static const std::set<std::string_view> absent = {"double",   "new",   "delete",       "goto",   "virtual",
                                                      "try",      "throw", "dynamic_cast", "typeid", "noexcept",
                                                      "register", "std",   "thread_local", "asm",    "main"};
    int depth = 0;
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      const std::string_view text = tokens_[i].text;
      if (absent.contains(text)) refuse(i, fmt::format("Metal has no '{}'", text));
      if (text == "vertex" || text == "fragment" || (text == "kernel" && at(i - 1).text != "["))
        refuse(i, fmt::format("'{}' is a keyword", text));
      if (text == "long" && at(i + 1).text == "long") refuse(i, "Metal has no 'long long'");
      if ((text == "struct" || text == "class") && at(i - 1).text != "enum" && at(i + 2).text == ":" &&
          at(i + 3).text != ":")
        refuse(i, "Metal has no derived classes");
      if (is_declarator(i) && !has_address_space(i)) refuse(i, "a pointer or reference needs an address space");
      const bool starts_statement = tokens_[i].starts_line && !at(i - 1).is(", <");
      if (starts_statement &&
          (text == "static" || (depth == 0 && tokens_[i].is("const constexpr int uint float bool"))) &&
          is_unplaced_variable(i)) {
        refuse(i, "a static or global variable must be in the constant address space");
      }
      depth += static_cast<int>(text == "{" || text == "(") - static_cast<int>(text == "}" || text == ")");
    }
  }

 private:
  Token at(std::size_t i) const { return i < tokens_.size() ? tokens_[i] : Token{";", "", 0, true, false}; }

  [[noreturn]] void refuse(std::size_t i, const std::string& reason) const {
    throw Fault(fmt::format("{}:{}: error: {}", tokens_[i].file, tokens_[i].line, reason));
  }

  /// A `*` or `&` that clings to a type.
  bool is_declarator(std::size_t i) const {
    const Token& token = tokens_[i];
    if ((token.text != "*" && token.text != "&") || token.follows_space) return false;
    return (is_word(at(i - 1).text[0]) || at(i - 1).text == ">") && (at(i + 1).follows_space || at(i + 1).is("> ) ,"));
  }

  bool has_address_space(std::size_t i) const {
    for (int nesting = 0; i-- > 0;) {
      nesting += static_cast<int>(tokens_[i].text == ">") - static_cast<int>(tokens_[i].text == "<");
      if (nesting < 0 || (nesting == 0 && tokens_[i].is("( , ; { }"))) return false;
      if (nesting == 0 && tokens_[i].is("device constant thread threadgroup GLOBAL CONSTANT THREAD SHARED"))
        return true;
    }
    return false;
  }

  bool is_unplaced_variable(std::size_t i) const {
    while (!at(i).is("( = ; { constant CONSTANT CONSTEXPR operator")) ++i;
    return at(i).is("= ; {") && at(i - 1).text != "]";  // A built-in variable has an attribute.
  }

  std::vector<Token> tokens_;
};

}  // namespace

void lint_source(const std::string& source) { Linter(source).check(); }

void lint_warnings(const std::string& log) {
  for (const std::string& line : split(log, '\n')) {
    const std::size_t target = line.find("' to '");
    if (target != std::string::npos &&
        (line.find("bfloat", target) != std::string::npos || line.find("__bf16", target) != std::string::npos))
      throw Fault(line + "\nerror: nothing converts to bfloat implicitly");
  }
}

void lint_ir(const std::string& ir) {
  if (ir.find("addrspacecast") != std::string::npos) throw Fault("error: a cast changes a pointer's address space");
}

}  // namespace attnjit::metal_emulator
