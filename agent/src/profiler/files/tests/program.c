/* Prints one byte and waits for its input to end. With an argument, the main thread leaves. */
#include <pthread.h>
#include <unistd.h>

#ifndef WORK
#define WORK work
#endif

volatile int sink;

static inline __attribute__((always_inline)) void inner(int n) { sink += n * 7; }

static inline __attribute__((always_inline)) void middle(int n) {
    for (int i = 0; i < n; i++)
        inner(i);
}

static __attribute__((noipa)) void WORK(int n) {
    middle(n);
    sink ^= n;
}

__attribute__((noipa)) void chosen(void) { sink = 1; }
void __chosen_internally(void) __attribute__((alias("chosen")));
void chosen_but_weak(void) __attribute__((weak, alias("chosen")));

/* A function whose symbol has no size, and after it one that has no symbol. */
__asm__(".pushsection .text\n"
        ".type sizeless, @function\n"
        "sizeless: .cfi_startproc; nop; nop; nop; ret; .cfi_endproc\n"
        ".cfi_startproc; nop; nop; nop; ret; .cfi_endproc\n"
        ".popsection");

static void *wait_for_input(void *unused) {
    char byte = 0;
    if (write(1, &byte, 1) == 1)
        sink = read(0, &byte, 1);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    WORK(argc);
    if (argc > 1 && pthread_create(&thread, NULL, wait_for_input, argv) == 0)
        pthread_exit(NULL);
    wait_for_input(NULL);
    return 0;
}
