// Code in one of three colours, made so that a wrong name shows in the stack itself.
//
// Each build has three pairs of functions at the same offsets, and runs only the pair at the
// position of its own colour. An address that is named from another colour's file thus falls in
// an `idle` function. The frames differ in size, so another colour's unwind rules fail too.
#include "workload.h"

#define SLOT KEEP __attribute__((aligned(256)))

#define PAIR(name)                                                             \
  static SLOT void name##_work(long us) {                                      \
    char frame[FRAME];                                                         \
    __asm__ volatile("" : : "r"(frame) : "memory");                            \
    SPIN(us);                                                                  \
  }                                                                            \
  SLOT void name##_entry(long us) {                                            \
    name##_work(us);                                                           \
    NO_TAIL_CALL();                                                            \
  }

#if defined(COLOUR_red)
#define FRAME 256
#define ENTRY red_entry
#define CALL call_red
PAIR(red) PAIR(red_idle1) PAIR(red_idle2)
#elif defined(COLOUR_green)
#define FRAME 512
#define ENTRY green_entry
#define CALL call_green
PAIR(green_idle0) PAIR(green) PAIR(green_idle2)
#elif defined(COLOUR_blue)
#define FRAME 768
#define ENTRY blue_entry
#define CALL call_blue
PAIR(blue_idle0) PAIR(blue_idle1) PAIR(blue)
#endif
