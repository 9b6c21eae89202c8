fn store_${rows}_chunk(row: i32, d: i32, chunk: Chunk) {
#if is_f32_vector
  let at = quotient(${origin} + row + d, 4);
  ${buffer}[at] = bitcast<vec4u>(chunk[0]);
  ${buffer}[at + 1] = bitcast<vec4u>(chunk[1]);
#elif is_half_vector
  ${buffer}[quotient(${origin} + row + d, chunk_size)] =
      vec4u(pack_${format}(chunk[0].xy), pack_${format}(chunk[0].zw),
            pack_${format}(chunk[1].xy), pack_${format}(chunk[1].zw));
#else
  for (var i = 0; i < min(chunk_size, ${dim} - d); i++) {
    store_${rows}_element(row, d + i, select(chunk[0], chunk[1], i >= 4)[i & 3]);
  }
#end
}
