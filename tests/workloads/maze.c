// maze PATHS US: spins for US at the end of each of PATHS distinct chains of calls.
#include "workload.h"

enum { DEPTH = 16 };

static void left(long path, int depth, long us);
static void right(long path, int depth, long us);

#define TURN(name)                                                             \
  static KEEP void name(long path, int depth, long us) {                       \
    if (depth == DEPTH) {                                                      \
      SPIN(us);                                                                \
    } else {                                                                   \
      (path >> depth & 1 ? right : left)(path, depth + 1, us);                 \
    }                                                                          \
    NO_TAIL_CALL();                                                            \
  }

TURN(left)
TURN(right)

int main(int argc, char **argv) {
  CHECK(argc == 3 && atol(argv[1]) <= 1 << DEPTH);
  for (long path = 0; path < atol(argv[1]); path++) {
    left(path, 0, atol(argv[2]));
  }
}
