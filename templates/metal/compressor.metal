template <class X, class Gates, class Biases>
INLINED void pool_block(X x, Gates gates, Biases biases, int b, int number, int d, thread WeightedMean& pool) {
  UNROLL_BY_4 for (int member = 0; member < block; ++member) {
    const int token = number * block + member;
    const float gate = gates.load(gates.row(b, token, 0), d);
    const float bias = biases.load(biases.row(0, member, 0), d);
    if (!is_minus_infinity(gate) && !is_minus_infinity(bias)) pool.add(gate + bias, x.load(x.row(b, token, 0), d));
  }
}

KERNEL(compressor) {
  const Element element(POSITION);
  if (element.row >= row_count(arguments)) return;
  const int b = int(element.row / blocks_in_sequence(arguments));
  const int number = int(element.row % blocks_in_sequence(arguments));
  WeightedMean pool;
  pool_block(x_rows(arguments), gate_rows(arguments), bias_rows(arguments), b, number, element.d, pool);
  if (overlaps && number > 0) {
    pool_block(x_prev_rows(arguments), gate_prev_rows(arguments), bias_prev_rows(arguments), b, number - 1, element.d,
               pool);
  }
  const auto out = out_rows(arguments);
  out.row(b, number, 0)[element.d * out.element_stride] = OutFormat::Stored(pool.mean());
}
