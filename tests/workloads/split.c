// split MS: hot code in two executable segments, when `.far` is linked to a distant address.
#include "workload.h"

static KEEP __attribute__((section(".far"))) void far_work(long us) { SPIN(us); }

static KEEP void near_work(long us) {
  SPIN(us);
  far_work(us);
  NO_TAIL_CALL();
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  near_work(atol(argv[1]) * 500);
  NO_TAIL_CALL();
}
