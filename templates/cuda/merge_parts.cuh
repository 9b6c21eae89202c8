extern "C" __global__ void __launch_bounds__(threads) merge_parts(const __grid_constant__ Arguments arguments) {
  const auto [row, d] = Element();
  if (row >= row_count(arguments)) return;
  const auto outs = outs_rows(arguments);
  const auto* values = outs.base + outs_offset(arguments, row);
  const float* lses = lses_rows(arguments).base + lses_offset(arguments, row);
  WeightedMean pool;
  for (i64 part = 0; part < part_count(arguments); ++part)
    pool.add(lses[part * lses_part_stride(arguments)], outs.load(values + part * outs_part_stride(arguments), d));
  const auto out = out_rows(arguments);
  out.base[out_offset(arguments, row) + d * out.element_stride] = OutFormat::encode(pool.mean());
  if (has_lse && d == 0) lse_rows(arguments).base[lse_offset(arguments, row)] = pool.lse();
}
