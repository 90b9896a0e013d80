// The native methods of Spinner.java.
#include "workload.h"

// These places in JNI's table of functions are fixed by its specification.
enum { GET_STATIC_METHOD_ID = 113, CALL_STATIC_INT_METHOD = 129 };
typedef void **JNIEnv;

// Java's part ends by the wall clock. So does this one, or on a busy machine it would leave no time.
KEEP void spin_in_c(void) {
  struct timespec start, now;
  clock_gettime(CLOCK_MONOTONIC, &start);
  do {
    SPIN(2000);
    clock_gettime(CLOCK_MONOTONIC, &now);
  } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < MILLISECONDS);
}

int Java_Spinner_throughC(JNIEnv *env, void *class, unsigned char is_long) {
  void *(*find)(JNIEnv *, void *, const char *, const char *) = (*env)[GET_STATIC_METHOD_ID];
  int (*call)(JNIEnv *, void *, void *, ...) = (*env)[CALL_STATIC_INT_METHOD];
  spin_in_c();
  return call(env, class, find(env, class, "small", "(Z)I"), is_long) + 1;
}

// Keeps changing its callers' frames, by turns to each other's words and to noise.
void Java_Spinner_scrambleOwnStack(JNIEnv *, void *, int milliseconds) {
  enum { WORDS = 48 };
  volatile unsigned long *callers = __builtin_dwarf_cfa();
  unsigned long saved[WORDS];
  for (int at = 0; at < WORDS; at++)
    saved[at] = callers[at];
  FOR_CPU_US(1000L * milliseconds) {
    for (int at = 0; at < WORDS; at++)
      callers[at] = random() % 8 ? saved[at] : saved[random() % WORDS] ^ (random() % 2 * random());
    for (int round = 0; round < 20000; round++)
      __asm__ volatile("");
  }
  _exit(0);
}
