KERNEL(merge_parts) {
  const Element element(POSITION);
  if (element.row >= row_count(arguments)) return;
  const auto outs = outs_rows(arguments);
  const i64 first_values = outs_offset(arguments, element.row);
  const device float* lses = lses_rows(arguments).base + lses_offset(arguments, element.row);
  WeightedMean pool;
  for (i64 part = 0; part < part_count(arguments); ++part) {
    const float lse = lses[part * lses_part_stride(arguments)];
    if (is_minus_infinity(lse)) continue;
    pool.add(lse, outs.load(outs.base + (first_values + part * outs_part_stride(arguments)), element.d));
  }
  const auto out = out_rows(arguments);
  out.base[out_offset(arguments, element.row) + element.d * out.element_stride] = OutFormat::Stored(pool.mean());
  if (has_lse && element.d == 0)
    reinterpret_cast<device u32*>(lse_rows(arguments).base)[lse_offset(arguments, element.row)] = pool.lse_bits();
}
