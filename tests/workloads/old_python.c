// Exports what makes Cairn take a file for a CPython from before 3.9.
// Build it with -DMILLISECONDS, the time for which it spins.
#include "workload.h"

KEEP void _PyEval_EvalFrameDefault(void) { SPIN(MILLISECONDS * 1000L); }

int main(int argc, char **) {
  _PyEval_EvalFrameDefault();
  if (argc > 1)
    pause_for_test();
}
