// fibers SCENE MS: works in coroutines that switch often, each started in another way. For x86-64.
//
// Every coroutine begins with the frame pointer of `create`, and its stack is full of return
// addresses into `bystander`. Neither function ever calls a coroutine's code.
#include "workload.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { FIBERS = 4, STACK_WORDS = 8192 };

// Both save the registers on the stack that they leave. The first has no unwind table, and the
// second has one that says nothing of its pushes.
void switch_bare(void ***from, void **to), switch_described(void ***from, void **to);
// Calls `r12`.
void trampoline(void);

#define SWITCH                                                                 \
  "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"         \
  "mov %rsp, (%rdi); mov %rsi, %rsp\n"                                         \
  "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
#define FUNCTION(name, body)                                                   \
  __asm__(".text; .p2align 4; .type " #name ", @function\n" #name ":\n" body   \
          "\n.size " #name ", . - " #name)
FUNCTION(trampoline, "call *%r12; ud2");
FUNCTION(switch_bare, SWITCH "pop %rax; jmp *%rax");
FUNCTION(switch_described, ".cfi_startproc\n" SWITCH "ret; .cfi_endproc");

static const char *scene;
static void (*switch_stacks)(void ***, void **);
static ucontext_t contexts[FIBERS + 1];
static void **saved[FIBERS + 1], *stale;
static int running = FIBERS;

static KEEP void work(void) {
  for (int round = 0; round < 3000; round++)
    __asm__ volatile("");
}

static KEEP void resume(int next) {
  int last = running;
  running = next;
  if (switch_stacks)
    switch_stacks(&saved[last], saved[next]);
  else
    swapcontext(&contexts[last], &contexts[next]);
  NO_TAIL_CALL();
}

static KEEP void fiber(void) {
  for (;;) {
    work();
    resume(FIBERS);
  }
}

static KEEP void after_fiber(void) { abort(); }

static KEEP void note_caller(void) { stale = __builtin_return_address(0); }

static KEEP void bystander(void) {
  note_caller();
  NO_TAIL_CALL();
}

// A copy of `trampoline` in memory that no file describes, as a JIT would make.
static void *generated_trampoline(void) {
  void *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(code != MAP_FAILED);
  return memcpy(code, (void *)trampoline, 16);
}

static KEEP void create(int index) {
  void **stack = malloc(STACK_WORDS * sizeof *stack), **top = stack + STACK_WORDS - 16;
  for (int word = 0; word < STACK_WORDS; word++)
    stack[word] = stale;
  if (is(scene, "ucontext")) {
    CHECK(getcontext(&contexts[index]) == 0);
    contexts[index].uc_stack = (stack_t){.ss_sp = stack, .ss_size = (top - stack) * sizeof *top};
    contexts[index].uc_link = &contexts[FIBERS];
    makecontext(&contexts[index], fiber, 0);
    return;
  }
  switch_stacks = is(scene, "planted") ? switch_described : switch_bare;
  if (is(scene, "trampoline") || is(scene, "generated")) {
    *--top = is(scene, "generated") ? generated_trampoline() : (void *)trampoline;
  } else {
    *--top = is(scene, "planted") ? (void *)after_fiber : NULL;
    *--top = fiber;
  }
  top[-1] = __builtin_frame_address(0);
  top[-3] = fiber;
  saved[index] = top - 6;
}

static KEEP void schedule(long us) {
  FOR_CPU_US(us) for (int turn = 0; turn < 400; turn++) resume(turn % FIBERS);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  scene = argv[1];
  bystander();
  for (int index = 0; index < FIBERS; index++)
    create(index);
  schedule(atol(argv[2]) * 1000);
}
