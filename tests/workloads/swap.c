// swap HOW TURNS RED GREEN BLUE: runs the red and the green library in turn, at one address.
#include "callers.h"
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#ifndef TURN_US
#define TURN_US 5000
#endif

enum { SIZE = 1 << 16, CODE = PROT_READ | PROT_EXEC };

struct library {
  const char *entry_name;
  caller_fn *call;
  const char *path;
  int file;
  Elf64_Addr entry_offset;
};

static struct library libraries[] = {
    {.entry_name = "red_entry", .call = call_red},
    {.entry_name = "green_entry", .call = call_green},
    {.entry_name = "blue_entry", .call = call_blue},
};
static struct library *const red = &libraries[0], *const green = &libraries[1],
                             *const blue = &libraries[2];
static char *const slot = (char *)0x200000000000;
static atomic_bool done;

// Returns where the loader put the library.
static void *load_and_run(struct library *library) {
  void *handle = dlopen(library->path, RTLD_NOW);
  CHECK(handle);
  char *entry = dlsym(handle, library->entry_name);
  library->call((entry_fn *)entry, TURN_US);
  CHECK(dlclose(handle) == 0);
  return entry - library->entry_offset;
}

static void by_dlopen(struct library *library) {
  static void *previous;
  static int same;
  void *base = load_and_run(library);
  if (base == previous && ++same == 50)
    report("same_address", same);
  previous = base;
}

static void *keep_loading_blue(void *unused) {
  while (!done)
    load_and_run(blue);
  return unused;
}

static char *map(struct library *library, char *address, int protection) {
  int flags = MAP_PRIVATE | (address ? MAP_FIXED : 0);
  char *mapped = mmap(address, SIZE, protection, flags, library->file, 0);
  CHECK(mapped != MAP_FAILED);
  return mapped;
}

static void run_slot(struct library *library, long us) {
  library->call((entry_fn *)(slot + library->entry_offset), us);
}

static void by_map_fixed(struct library *library) {
  map(library, slot, CODE);
  run_slot(library, TURN_US);
}

static void by_mremap(struct library *library) {
  char *elsewhere = map(library, NULL, CODE);
  CHECK(mremap(elsewhere, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, slot) == slot);
  run_slot(library, TURN_US);
}

static void by_mprotect(struct library *library) {
  CHECK(mprotect(map(library, slot, PROT_READ), SIZE, CODE) == 0);
  run_slot(library, TURN_US);
}

static void move_to_next_cpu(void) {
  static cpu_set_t allowed;
  if (CPU_COUNT(&allowed) == 0)
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  int cpu = sched_getcpu();
  do
    cpu = (cpu + 1) % CPU_SETSIZE;
  while (!CPU_ISSET(cpu, &allowed));
  cpu_set_t next;
  CPU_ZERO(&next);
  CPU_SET(cpu, &next);
  CHECK(sched_setaffinity(0, sizeof next, &next) == 0);
}

// The mapping that counts is the last of three, each in another CPU's ring than the one before.
static void across_cpus(struct library *library) {
  for (int decoy = 0; decoy < 2; decoy++) {
    map(blue, slot, CODE);
    move_to_next_cpu();
  }
  by_map_fixed(library);
  // Moving between virtual CPUs is slow, and must stay a small part of the work.
  run_slot(library, TURN_US);
  move_to_next_cpu();
}

// Green runs from anonymous memory, which was mapped as data over red's code.
static void as_data(struct library *library) {
  if (library == red) {
    by_map_fixed(red);
    return;
  }
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  CHECK(mmap(slot, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) == slot);
  CHECK(pread(green->file, slot, SIZE, 0) > 0 && mprotect(slot, SIZE, CODE) == 0);
  run_slot(green, TURN_US);
}

// As a program does that puts its code on huge pages: green runs from a copy moved over red.
static void from_copy(struct library *library, int sharing) {
  if (library == red) {
    by_map_fixed(red);
    return;
  }
  char *copy = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  CHECK(copy != MAP_FAILED && pread(green->file, copy, SIZE, 0) > 0);
  CHECK(mprotect(copy, SIZE, CODE) == 0);
  CHECK(mremap(copy, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, slot) == slot);
  run_slot(green, TURN_US);
}

static void as_copy(struct library *library) { from_copy(library, MAP_PRIVATE); }

// The kernel has a file behind this memory, as it has behind hugetlb's.
static void as_shared_copy(struct library *library) { from_copy(library, MAP_SHARED); }

static void *keep_mapping(void *unused) {
  for (int turn = 0; !done; turn++) {
    map(&libraries[turn % 2], slot, CODE);
    usleep(50);
  }
  return unused;
}

// The child runs whichever library it inherited, which it tells by the ELF header.
static void in_child(struct library *unused) {
  (void)unused;
  pid_t child = fork();
  if (child == 0) {
    run_slot(((Elf64_Ehdr *)slot)->e_entry == red->entry_offset ? red : green, 2 * TURN_US);
    _exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// Swaps when the test says so, and then stays in green.
static void in_a_gap(int turns) {
  by_map_fixed(red);
  pause_for_test();
  for (int turn = 0; turn < turns; turn++) {
    map(&libraries[turn % 2], slot, CODE);
    run_slot(&libraries[turn % 2], 500);
  }
  map(green, slot, CODE);
  pause_for_test();
  for (;;)
    run_slot(green, TURN_US);
}

static const struct {
  const char *name;
  void (*turn)(struct library *);
  void *(*second_thread)(void *);
} ways[] = {
    {"dlopen", by_dlopen, NULL},
    {"dlopen-beside-thread", by_dlopen, keep_loading_blue},
    {"map-fixed", by_map_fixed, NULL},
    {"mremap", by_mremap, NULL},
    {"mprotect", by_mprotect, NULL},
    {"across-cpus", across_cpus, NULL},
    {"as-data", as_data, NULL},
    {"as-copy", as_copy, NULL},
    {"as-shared-copy", as_shared_copy, NULL},
    {"fork-beside-thread", in_child, keep_mapping},
};

int main(int argc, char **argv) {
  CHECK(argc == 6);
  for (int index = 0; index < 3; index++) {
    struct library *library = &libraries[index];
    Elf64_Ehdr header;
    library->path = argv[3 + index];
    library->file = open(library->path, O_RDONLY);
    CHECK(read(library->file, &header, sizeof header) == sizeof header);
    library->entry_offset = header.e_entry;
  }
  int turns = atoi(argv[2]);
  if (is(argv[1], "in-a-gap"))
    in_a_gap(turns);

  size_t way = 0;
  while (!is(argv[1], ways[way].name))
    CHECK(++way < sizeof ways / sizeof *ways);
  pthread_t thread;
  map(red, slot, CODE);
  if (ways[way].second_thread)
    CHECK(pthread_create(&thread, NULL, ways[way].second_thread, NULL) == 0);
  for (int turn = 0; turn < turns; turn++)
    ways[way].turn(&libraries[turn % 2]);
  done = 1;
  if (ways[way].second_thread)
    CHECK(pthread_join(thread, NULL) == 0);
}
