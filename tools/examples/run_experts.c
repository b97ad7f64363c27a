/* Runs one token through the first two experts of layer 0, then leases them.
 * Usage: run_experts MODEL BUDGET */
#include <stdio.h>
#include <stdlib.h>

#include "tierline/tierline.h"

static void check(tierline_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", tierline_error_message(error));
  tierline_error_free(error);
  exit(1); /* NOLINT(concurrency-mt-unsafe) */
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL BUDGET\n", argv[0]);
    return 2;
  }
  tierline_options* options = NULL;
  tierline_model* model = NULL;
  check(tierline_options_create(&options));
  check(tierline_options_set(options, "ram", argv[2]));
  check(tierline_open(argv[1], options, &model));
  tierline_options_free(options);

  enum { kWidth = 2560 };
  static float x[kWidth] = {1};
  static float y[kWidth];
  const int32_t experts[] = {0, 1};
  const float weights[] = {0.75F, 0.25F};
  check(tierline_experts(model, 0, x, 1, kWidth, experts, weights, 2, y));
  printf("y[0] = %g\n", y[0]);

  tierline_lease* lease = NULL;
  const tierline_view* view = NULL;
  check(tierline_lease_experts(model, 0, experts, 2, 0, &lease));
  while (check(tierline_lease_next(lease, &view)), view != NULL) {
    printf("expert %d: %lld bytes of %s\n", view->expert, (long long)view->bytes[0],
           tierline_describe_weight(model, view->weight)->type);
  }
  tierline_lease_release(lease);
  tierline_close(model);
  return 0;
}
