// Runs of a row's elements, which are loaded and stored whole where they are aligned.

#pragma once

#include "gpu/formats.h"

template <class Format, int count>
INLINE Array<float, count> load_run(const GLOBAL typename Format::Stored* from) {
  constexpr int width = smaller(count, widest_vector<typename Format::Stored>());
  Array<float, count> floats;
  for_each<count / width>([&](int part) {
    const auto vector = reinterpret_cast<const GLOBAL vec<typename Format::Stored, width>*>(from)[part];
    for_each<width>([&](int i) { floats.elements[part * width + i] = Format::to_float(vector[i]); });
  });
  return floats;
}

template <class Format, int count>
INLINE void store_run(GLOBAL typename Format::Stored* to, Array<float, count> floats) {
  constexpr int width = smaller(count, widest_vector<typename Format::Stored>());
  for_each<count / width>([&](int part) {
    vec<typename Format::Stored, width> vector;
    for_each<width>([&](int i) { vector[i] = Format::from_float(floats[part * width + i]); });
    reinterpret_cast<GLOBAL vec<typename Format::Stored, width>*>(to)[part] = vector;
  });
}

// From element `d`, a multiple of `count`, of a row that has `dim`. Beyond that it gives zeros.
template <int count, int dim, bool is_aligned, class Format>
INLINE Array<float, count> load_run(Rows<Format> tensor, const GLOBAL typename Format::Stored* row, int d) {
  if (is_aligned && d + count <= dim) return load_run<Format, count>(row + d);
  Array<float, count> floats = {};
  if (is_aligned && dim % count == 0) return floats;
  for_each<count>([&](int i) { floats.elements[i] = d + i < dim ? tensor.load(row, d + i) : 0; });
  return floats;
}

template <int dim, bool is_aligned, class Format, int count>
INLINE void store_run(Rows<Format> tensor, GLOBAL typename Format::Stored* row, int d, Array<float, count> floats) {
  if (is_aligned && d + count <= dim) return store_run<Format>(row + d, floats);
  if (is_aligned && dim % count == 0) return;
  for_each<count>([&](int i) {
    if (d + i < dim) tensor.store(row, d + i, floats[i]);
  });
}
