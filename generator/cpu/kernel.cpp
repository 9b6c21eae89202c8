#include "generator/cpu/kernel.h"

namespace attnjit::cpu {

void Kernel::add_step(Context& context, const std::string& name, const Size& grid,
                      const std::function<void(Kernel&, const Value&)>& body) {
  Kernel kernel(context);
  // The first two words locate each thread's arrays. Their size is known once the body has been printed.
  kernel.arguments_ = {{Argument::Kind::scratch, -1}, kernel.own_word("local_bytes", 0)};
  kernel.entry_point(name, 2, [&](const Parameters& parameters) {
    kernel.worker_ = parameters[1];
    const Pointer first(kernel.argument_word(0, Scalar::ptr), Scalar::i8);
    kernel.locals_ = first + kernel.worker_ * kernel.argument_word(1, Scalar::i64);
    body(kernel, parameters[0]);
  });
  kernel.arguments_[0].value = context.program.reserve(kernel.local_bytes_ * context.target.workers);
  kernel.arguments_[1].value = kernel.local_bytes_;
  context.program.steps.push_back({name, kernel.text(), kernel.arguments_, grid});
}

Value Kernel::size(const Size& value) { return word({Argument::Kind::size, 0, value}, Scalar::i64); }

Argument Kernel::own_word(const std::string& name, const Size& value) {
  const int next = -1 - static_cast<int>(own_words_.size());
  return {Argument::Kind::size, own_words_.try_emplace(name, next).first->second, value};
}

Value Kernel::param(int index, Type type) {
  return word({Argument::Kind::param, index}, type == Type::real ? Scalar::f32 : Scalar::i32);
}

Pointer Kernel::tensor(int index) {
  const DType dtype = access(index).dtype;
  const std::map<std::size_t, Scalar> integers = {
      {1, Scalar::i8}, {2, Scalar::i16}, {4, Scalar::i32}, {8, Scalar::i64}};
  return {word(access(index).address, Scalar::ptr), dtype == DType::f32 ? Scalar::f32 : integers.at(size_of(dtype))};
}

Pointer Kernel::element(int index, const std::vector<Value>& position) {
  Pointer element = tensor(index);
  for (std::size_t axis = 0; axis < position.size(); ++axis)
    element = element + position[axis] * size(access(index).strides[axis]);
  return element;
}

Pointer Kernel::workspace(const Size& offset, Scalar element) {
  return {word({Argument::Kind::scratch, 0, offset}, Scalar::ptr), element};
}

Pointer Kernel::local(Scalar element, std::int64_t count) {
  const Pointer array = (locals_ + local_bytes_).as(element);
  local_bytes_ += round_up(count * bytes_of(element), cache_line);
  return array;
}

void Kernel::for_pieces(int count, int length, const std::function<void(const Value&, int)>& body) {
  const int whole = count / length;
  if (whole == 1) body(constant(0, Scalar::i64), length);
  if (whole > 1) loop(whole, [&](const Value& piece) { body(piece * length, length); });
  if (count % length != 0) body(constant(whole * length, Scalar::i64), count % length);
}

void Kernel::for_vectors(int count, const std::function<void(const Value&, int)>& body, int unroll) {
  for_pieces(count, unroll * lanes(), [&](const Value& first, int length) {
    for (int offset = 0; offset < length; offset += lanes()) body(first + offset, std::min(length - offset, lanes()));
  });
}

Value Kernel::sum(int count, const std::function<Value(const Value&, int)>& terms) {
  const int whole = count - count % lanes();
  Variable sums = variable(splat(0));
  loop(0, whole, lanes(), [&](const Value& first) { sums = sums + terms(first, lanes()); });
  Variable total = variable(reduce(sums, operator+));
  if (whole < count) loop(whole, count, 1, [&](const Value& i) { total = total + terms(i, 1); });
  return total;
}

void Kernel::clear(const Pointer& array, const Value& count) {
  loop(0, count, lanes(), [&](const Value& i) { (array + i).store(splat(0)); });
}

void Kernel::update(const Pointer& row, int count, const std::function<Value(const Value&, const Value&)>& map) {
  for_vectors(count,
              [&](const Value& first, int lanes) { (row + first).store(map((row + first).load(lanes), first)); });
}

}  // namespace attnjit::cpu
