#include "generator/cpu/mlir/builder.h"

#include <bit>
#include <cmath>
#include <utility>

#include "support/errors.h"

namespace attnjit::cpu {
namespace {

std::string spell(double value, Scalar scalar) {
  if (scalar == Scalar::i1) return value != 0 ? "true" : "false";
  if (scalar != Scalar::f32) return std::to_string(static_cast<std::int64_t>(value));
  const auto narrow = static_cast<float>(value);
  return std::isfinite(narrow) ? fmt::format("{:.8e}", narrow)
                               : fmt::format("0x{:08X}", std::bit_cast<std::uint32_t>(narrow));
}

}  // namespace

Variable& Variable::operator=(const Value& value) {
  slot_.store(slot_.address().builder().coerce(value, {slot_.element(), lanes_}));
  return *this;
}

void Builder::define(std::string_view head, int parameters, std::string_view tail,
                     const std::function<void(const Parameters&)>& body) {
  Function outer = std::exchange(current_, {});
  std::string signature = "%arguments: !llvm.ptr";
  Parameters values;
  for (int i = 0; i < parameters; ++i) {
    signature += fmt::format(", {}: i64", values.emplace_back(*this, fmt::format("%p{}", i), ValueType{}).name());
  }
  body(values);
  module_ += fmt::format("func.func {}({}){} {{\n{}{}}}\n", head, signature, tail, current_.prologue, current_.body);
  current_ = std::move(outer);
}

void Builder::entry_point(const std::string& name, int parameters, const std::function<void(const Parameters&)>& body) {
  define("@" + name, parameters, "", [&](const Parameters& values) {
    body(values);
    line("return");
  });
}

Builder::Callable Builder::subroutine(const std::string& name, int parameters,
                                      const std::function<Value(const Parameters&)>& body) {
  define("private @" + name, parameters, " -> i64",
         [&](const Parameters& values) { line(fmt::format("return {} : i64", coerce(body(values), {}).name())); });
  return [this, name](const Parameters& values) {
    std::string names = "%arguments";
    std::string types = "!llvm.ptr";
    for (const Value& value : values) {
      names += ", " + coerce(value, {}).name();
      types += ", i64";
    }
    return emit({}, fmt::format("func.call @{}({}) : ({}) -> i64", name, names, types));
  };
}

Value Builder::in_prologue(const std::function<Value()>& print) {
  const bool before = std::exchange(current_.in_prologue, true);
  Value result = print();
  current_.in_prologue = before;
  return result;
}

Value Builder::argument_word(std::size_t position, Scalar scalar) {
  if (!current_.words.contains(position)) {
    const Pointer words(Value(*this, "%arguments", {Scalar::ptr}), Scalar::i64);
    current_.words.emplace(position, in_prologue([&] { return (words + position).as(scalar).load(); }));
  }
  return current_.words.at(position);
}

Value Builder::constant(double value, Scalar scalar, int lanes) {
  const ValueType type{scalar, lanes};
  std::string text = spell(value, scalar);
  if (lanes > 1) text = fmt::format("dense<{}>", text);
  if (type != ValueType{Scalar::i1}) text += " : " + type.text();
  const auto [entry, is_new] = current_.constants.try_emplace(text);
  if (is_new) entry->second = in_prologue([&] { return emit(type, "arith.constant " + text); });
  return entry->second;
}

Value Builder::coerce(const Value& value, ValueType type) {
  return value.is_literal() ? constant(value.literal(), type.scalar, type.lanes)
                            : value.to(type.scalar).broadcast(type.lanes);
}

Variable Builder::variable(const Value& initial) {
  const Value one = constant(1, Scalar::i64);
  const Value slot = in_prologue([&] {
    return emit({Scalar::ptr},
                fmt::format("llvm.alloca {} x {} : (i64) -> !llvm.ptr", one.name(), initial.type().text()));
  });
  Variable result(Pointer(slot, initial.type().scalar), initial.lanes());
  result = initial;
  return result;
}

void Builder::loop(const Value& begin, const Value& end, int step, const std::function<void(const Value&)>& body) {
  const Value first = coerce(begin, {});
  const Value limit = coerce(end, {});
  const Value stride = constant(step, Scalar::i64);
  const Value index(*this, fmt::format("%i{}", current_.next_name++), {});
  nested(fmt::format("scf.for {} = {} to {} step {} : i64 {{", index.name(), first.name(), limit.name(), stride.name()),
         [&] { body(index); });
  line("}");
}

void Builder::loop_while(const std::function<Value()>& condition, const Block& body) {
  nested("scf.while : () -> () {", [&] { line(fmt::format("scf.condition({})", condition().name())); });
  nested("} do {", [&] {
    body();
    line("scf.yield");
  });
  line("}");
}

void Builder::when(const Value& condition, const Block& then, const Block& otherwise) {
  nested(fmt::format("scf.if {} {{", condition.name()), then);
  if (otherwise) nested("} else {", otherwise);
  line("}");
}

void Builder::nested(std::string_view opening, const Block& body) {
  line(opening);
  ++current_.depth;
  body();
  --current_.depth;
}

Value Builder::emit(ValueType type, std::string_view operation) {
  Value result(*this, fmt::format("%{}", current_.next_name++), type);
  line(fmt::format("{} = {}", result.name(), operation));
  return result;
}

void Builder::line(std::string_view text) {
  std::string& part = current_.in_prologue ? current_.prologue : current_.body;
  part.append(current_.in_prologue ? 2 : 2 * current_.depth, ' ').append(text).push_back('\n');
}

}  // namespace attnjit::cpu
