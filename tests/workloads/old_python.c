// Exports what makes Cairn take a file for a CPython from before 3.9.
#include "workload.h"

KEEP void _PyEval_EvalFrameDefault(void) { SPIN(300000); }

int main(int argc, char **) {
  _PyEval_EvalFrameDefault();
  if (argc > 1)
    pause_for_test();
}
