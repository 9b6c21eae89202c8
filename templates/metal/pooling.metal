// What `compressor` and `merge` share. Each thread computes one element of `out`.

// Fast math would fold a test for equality away.
INLINED bool is_minus_infinity(float x) { return as_type<u32>(x) == minus_infinity_bits; }

// A running mean, weighted by the softmax of logits above -inf.
struct WeightedMean {
  INLINED void add(float logit, float value) thread {
    if (weights == 0) largest = logit;
    const float raised = max(largest, logit);
    const float carried = precise::exp(largest - raised);
    const float weight = precise::exp(logit - raised);
    weights = fma(weights, carried, weight);
    values = fma(values, carried, weight * value);
    largest = raised;
  }

  INLINED float mean() const thread { return has_weight(weights) ? values / weights : 0; }
  INLINED u32 lse_bits() const thread {
    return has_weight(weights) ? as_type<u32>(largest + precise::log(weights)) : u32(minus_infinity_bits);
  }

  float largest = 0;
  float weights = 0;
  float values = 0;
};

struct Element {
  INLINED explicit Element(Position position) thread {
    const i64 index = i64(position.threadgroup_index) * threads + position.thread_index();
    row = index / head_dim;
    d = int(index % head_dim);
  }

  i64 row;
  int d;
};
