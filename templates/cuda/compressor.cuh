template <class X, class Gate, class Bias>
DEVICE void pool_block(Rows<X> x, Rows<Gate> gate, Rows<Bias> bias, int b, int number, int d, WeightedMean& pool) {
#pragma unroll 4
  for (int member = 0; member < block; ++member) {
    const int token = number * block + member;
    pool.add(gate.load(gate.row(b, token, 0), d) + bias.load(bias.row(0, member, 0), d), x.load(x.row(b, token, 0), d));
  }
}

extern "C" __global__ void __launch_bounds__(threads) compressor(const __grid_constant__ Arguments arguments) {
  const auto [row, d] = Element();
  if (row >= row_count(arguments)) return;
  const int b = row / blocks_in_sequence(arguments);
  const int number = row % blocks_in_sequence(arguments);
  WeightedMean pool;
  pool_block(x_rows(arguments), gate_rows(arguments), bias_rows(arguments), b, number, d, pool);
  if (overlaps && number > 0)
    pool_block(x_prev_rows(arguments), gate_prev_rows(arguments), bias_prev_rows(arguments), b, number - 1, d, pool);
  const auto out = out_rows(arguments);
  out.row(b, number, 0)[d * out.element_stride] = OutFormat::encode(pool.mean());
}
