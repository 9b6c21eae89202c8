fn pool_row(row: i32, d: i32) {
  let values = outs_offset(row);
  let lses = lses_offset(row);
  for (var part = 0; part < part_count(); part++) {
    let logits = vec4f(lses_element(lses + part * lses_part_stride()));
    pool(Chunk(logits, logits), outs_chunk(values + part * outs_part_stride(), d));
  }
  store_out_chunk(out_offset(row), d, pooled());
#if has_lse
  if d == 0 {
    let lse = bitcast<u32>(unless_poisoned(low.largest, low.largest + log(low.weights)).x);
    ${buffer}[${origin} + lse_offset(row)] = select(sign_bit | infinity_bits, lse, low.weights.x > 0);
  }
#end
}
