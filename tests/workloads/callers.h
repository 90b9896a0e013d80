// Each colour of colour.c is called by its own caller alone.
#pragma once
#include "workload.h"

typedef void entry_fn(long us);
typedef void caller_fn(entry_fn *entry, long us);

#define CALLER(name)                                                           \
  static KEEP void name(entry_fn *entry, long us) {                            \
    entry(us);                                                                 \
    NO_TAIL_CALL();                                                            \
  }

CALLER(call_red)
CALLER(call_green)
CALLER(call_blue)
