// tower PATHS US [LAPS]: spins for US at the end of each of PATHS distinct chains of calls, LAPS
// times over. Each is 200 frames deep, and each function's name has 150 bytes.
#include "workload.h"

#define LONG(name)                                                             \
  name##_is_generic_over_a_service_over_a_future_over_a_stream_over_a_transport_over_a_codec_over_a_buffer_over_an_allocator_and_is_polled_in_place

enum { TURNS = 17, FLOORS = 180 };

typedef void turn_fn(long path, int turns, long us);
static turn_fn LONG(left), LONG(right);

#define TURN(name)                                                             \
  static KEEP void LONG(name)(long path, int turns, long us) {                 \
    if (turns == 0) {                                                          \
      SPIN(us);                                                                \
    } else {                                                                   \
      (path & 1 ? LONG(right) : LONG(left))(path >> 1, turns - 1, us);         \
    }                                                                          \
    NO_TAIL_CALL();                                                            \
  }

TURN(left)
TURN(right)

static KEEP void LONG(floor)(int floors, long paths, long us) {
  if (floors > 0) {
    LONG(floor)(floors - 1, paths, us);
  } else {
    for (long path = 0; path < paths; path++)
      LONG(left)(path, TURNS, us);
  }
  NO_TAIL_CALL();
}

int main(int argc, char **argv) {
  CHECK((argc == 3 || argc == 4) && atol(argv[1]) <= 1 << TURNS);
  for (long laps = argc == 4 ? atol(argv[3]) : 1; laps > 0; laps--)
    LONG(floor)(FLOORS, atol(argv[1]), atol(argv[2]));
}
