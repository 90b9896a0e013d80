// embed LIBRARY ARGUMENTS...: a `python` whose interpreter is in a shared library.
#include "workload.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  CHECK(library != NULL);
  int (*python)(int, char **) = (int (*)(int, char **))dlsym(library, "Py_BytesMain");
  exit(python(argc - 1, argv + 1));
}
