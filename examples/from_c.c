/* A sliding window through the C ABI, with its width chosen at launch. */

#include <stdio.h>
#include <stdlib.h>

#include "attnjit/c_api.h"

enum { tokens = 64, dim = 32 };

static void check(attnjit_status status) {
  if (status == ATTNJIT_OK) return;
  fprintf(stderr, "%s\n", attnjit_last_error());
  exit(1);
}

static DLTensor describe(void* data) {
  static int64_t shape[] = {1, tokens, 1, dim}; /* batch, tokens, heads, head_dim */
  return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

int main(void) {
  /* Equal scores make each output the mean of its window's values, and each value is its token's position. */
  static float q[tokens][dim], k[tokens][dim], v[tokens][dim], out[tokens][dim];
  for (int token = 0; token < tokens; ++token) {
    for (int d = 0; d < dim; ++d) v[token][d] = (float)token;
  }
  const DLTensor views[] = {describe(q), describe(k), describe(v), describe(out)};
  const attnjit_tensor tensors[] = {{"q", &views[0]}, {"k", &views[1]}, {"v", &views[2]}, {"out", &views[3]}};

  attnjit_device* device = NULL;
  attnjit_spec* spec = NULL;
  attnjit_plan* plan = NULL;
  check(attnjit_device_open("cpu", NULL, &device));
  check(attnjit_spec_parse("param window: int\nmask = 0 <= q - k < window", NULL, 0, &spec));
  check(attnjit_supports(device, spec, tensors, 4)); /* An engine would fall back to its own kernel here. */
  check(attnjit_plan_create(device, spec, tensors, 4, NULL, &plan));

  void* workspace = malloc(attnjit_plan_workspace_bytes(plan));
  const attnjit_param window = {"window", 5};
  check(attnjit_plan_launch(plan, tensors, 4, &window, 1, workspace, NULL));

  free(workspace);
  attnjit_plan_free(plan);
  attnjit_spec_free(spec);
  attnjit_device_free(device);

  const float mean = out[tokens - 1][0];
  printf("The mean of the last five positions is %g\n", mean);
  return mean > 60.9999 && mean < 61.0001 ? 0 : 1;
}
