// What `compressor` and `merge` share. Each thread computes one element of `out`.

// A running mean, weighted by the softmax of the logits.
struct WeightedMean {
  DEVICE void add(float logit, float value) {
    if (logit == minus_infinity()) return;
    const float raised = fmaxf(largest, logit);
    const float carried = expf(largest - raised);
    const float weight = expf(logit - raised);
    weights = weights * carried + weight;
    values = values * carried + weight * value;
    largest = raised;
  }

  DEVICE float mean() const { return has_weight(weights) ? values / weights : 0; }
  DEVICE float lse() const { return has_weight(weights) ? largest + logf(weights) : minus_infinity(); }

  float largest = lowest_float;
  float weights = 0;
  float values = 0;
};

struct Element {
  DEVICE Element() : Element(block_index() * threads + threadIdx.x) {}
  DEVICE explicit Element(i64 index) : row(index / head_dim), d(index % head_dim) {}

  i64 row;
  int d;
};
