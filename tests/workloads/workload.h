// What the C and C++ workloads share.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PAGE ((long)getpagesize())

// A function that keeps its name and its frame.
#define KEEP __attribute__((noipa, used))

// Stops the call before it from becoming a jump.
#define NO_TAIL_CALL() __asm__ volatile("")

#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      perror(#condition);                                                      \
      _exit(99);                                                               \
    }                                                                          \
  } while (0)

// Repeats the statement after it until the thread has used this much CPU time.
#define FOR_CPU_US(us)                                                         \
  for (long long end = thread_cpu_us() + (us); thread_cpu_us() < end;)

// Uses CPU time in the function that holds it.
#define SPIN(us)                                                               \
  FOR_CPU_US(us)                                                               \
  for (int round = 0; round < 50000; round++)                                  \
  __asm__ volatile("")

// Calls nothing on a 64-bit machine, so that code which spins can run wherever it is mapped.
static inline __attribute__((always_inline)) long long thread_cpu_us(void) {
  struct timespec now;
#ifdef __x86_64__
  long result = SYS_clock_gettime;
  __asm__ volatile("syscall"
                   : "+a"(result), "=m"(now)
                   : "D"((long)CLOCK_THREAD_CPUTIME_ID), "S"(&now)
                   : "rcx", "r11");
#elif defined(__aarch64__)
  register long first __asm__("x0") = CLOCK_THREAD_CPUTIME_ID;
  register void *second __asm__("x1") = &now;
  register long number __asm__("x8") = SYS_clock_gettime;
  __asm__ volatile("svc 0" : "+r"(first), "=m"(now) : "r"(second), "r"(number));
#else
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
#endif
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static inline int is(const char *word, const char *expected) {
  return strcmp(word, expected) == 0;
}

// Tells the test a figure.
static inline void report(const char *name, long long value) {
  printf("%s %lld\n", name, value);
  fflush(stdout);
}

// Blocks until the test writes a byte.
static inline void pause_for_test(void) {
  char byte;
  puts("paused");
  fflush(stdout);
  CHECK(read(STDIN_FILENO, &byte, 1) == 1);
}
