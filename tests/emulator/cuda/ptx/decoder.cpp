#include "ptx/decoder.h"

#include <algorithm>

#include "fault.h"

namespace attnjit::emulator {

Decoder::Decoder(const Statement& statement, Names& names, Program& program, int sm)
    : statement_(statement), names_(names), program_(program), sm_(sm) {
  for (std::string_view rest = statement.name; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (opcode_.empty()) {
      opcode_ = word;
    } else if (const auto type = type_named(word)) {
      types_.push_back(*type);
    } else {
      modifiers_.push_back(word);
    }
  }
  if (types_.empty()) return;
  instruction.type = types_.front();
  instruction.source_type = types_.back();
}

Instruction Decoder::decode() {
  for (const auto family : {decode_memory, decode_matrix, decode_bulk_copy, decode_mbarrier, decode_async_copy,
                            decode_warpgroup_product, decode_warpgroup, decode_barrier, decode_collective,
                            decode_comparison, decode_bits, decode_floating, decode_integer}) {
    instruction.handler = family(*this);
    if (instruction.handler != nullptr) break;
  }
  if (instruction.handler == nullptr || !modifiers_.empty()) fail("unknown instruction");
  if (arguments_left() > 0) fail("too many operands in");
  if (!statement_.arguments.empty() && statement_.arguments[0].kind != Argument::Kind::address) {
    const std::size_t written = std::max<std::size_t>(statement_.arguments[0].items.size(), 1);
    instruction.results = static_cast<std::uint8_t>(std::min(written, instruction.operands.size()));
  }
  return std::move(instruction);
}

bool Decoder::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

int Decoder::take_one_of(std::initializer_list<std::string_view> choices) {
  int position = 0;
  for (const std::string_view choice : choices) {
    if (take(choice)) return position;
    ++position;
  }
  return -1;
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    if (const auto space = space_named(modifier); space && take(modifier)) return *space;
  }
  return Space::generic;
}

void Decoder::ignore(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) take(modifier);
}

void Decoder::ignore_cache_hints() {
  ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  std::erase_if(modifiers_, [](std::string_view word) { return word.starts_with("L1::") || word.starts_with("L2::"); });
}

void Decoder::require_sm(int sm) const {
  if (sm_ < sm) fail("sm_" + std::to_string(sm) + " is needed for");
}

void Decoder::fail(const std::string& problem) const {
  throw InvalidPtx(statement_.line, problem + " '" + statement_.name + "'");
}

const Argument& Decoder::peek() const {
  if (arguments_left() == 0) fail("too few operands in");
  return statement_.arguments[next_];
}

bool Decoder::next_is_predicate() const { return names_.operand(peek(), b32).is_predicate; }

const Argument& Decoder::next() {
  const Argument& argument = peek();
  ++next_;
  return argument;
}

void Decoder::append(const Argument& argument, Type type, bool may_be_wider) {
  const Operand operand = names_.operand(argument, type);
  if (operand.wide != (type.width == 64) && !(operand.wide && may_be_wider)) fail("an operand has the wrong width in");
  instruction.operands.push_back(operand);
}

void Decoder::operands(std::initializer_list<Type> types) {
  for (const Type type : types) append(next(), type, false);
}

void Decoder::values(Type type, std::size_t count) {
  const Argument& argument = next();
  const bool is_list = argument.kind == Argument::Kind::list;
  if ((is_list ? argument.items.size() : 1) != count) fail("a list has the wrong length in");
  for (std::size_t i = 0; i < count; ++i) append(is_list ? argument.items[i] : argument, type, !type.is_float());
}

void Decoder::result_pair(Type type) {
  const Argument& argument = next();
  const bool is_pair = argument.kind == Argument::Kind::pair;
  append(is_pair ? argument.items[0] : argument, type, false);
  append(is_pair ? argument.items[1] : Argument{Argument::Kind::name, "_", 0, false, {}}, pred, false);
}

Space Decoder::address(Space space) {
  const Argument& argument = next();
  if (argument.kind != Argument::Kind::address) fail("an address is missing in");
  instruction.offsets.at(addresses_++) = static_cast<std::int64_t>(argument.value);
  const bool absolute = argument.name.empty();
  append({absolute ? Argument::Kind::integer : Argument::Kind::name, argument.name, 0, false, {}},
         absolute || names_.space_of(argument.name) != Space::reg ? b64 : b32, true);
  const Space home = absolute ? Space::reg : names_.space_of(argument.name);
  return home == Space::reg ? space : home;
}

void Decoder::tensor_address(std::size_t rank) {
  const std::vector<Argument>& coordinates = peek().items;
  if (coordinates.size() != rank) fail("the number of coordinates is wrong in");
  address(Space::generic);
  for (const Argument& coordinate : coordinates) append(coordinate, b32, false);
}

std::uint32_t Decoder::immediate() {
  if (peek().kind != Argument::Kind::integer) fail("a constant is missing in");
  return static_cast<std::uint32_t>(next().value);
}

void Decoder::literal(std::uint64_t value) { append({Argument::Kind::integer, "", value, false, {}}, b32, false); }

void Decoder::note_write(Space space, int bytes) {
  if (space != Space::shared && space != Space::generic) return;
  program_.smallest_shared_write = std::min(program_.smallest_shared_write, bytes);
}

}  // namespace attnjit::emulator
