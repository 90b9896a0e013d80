// shop TASK MS...: runs each task for that much CPU time. One task's symbol is markup.
#include "workload.h"

static KEEP void parse_order(long us) { SPIN(us); }
static KEEP void render_receipt(long us) { SPIN(us); }
static KEEP void settle_books(long us) { SPIN(us); }

static KEEP void markup(long us) __asm__("\"<script>document.title='ran'</script><img src=x>\"");
static void markup(long us) { SPIN(us); }

static KEEP void serve(void (*step)(long), long us) {
  step(us);
  NO_TAIL_CALL();
}

int main(int argc, char **argv) {
  for (int next = 1; next + 1 < argc; next += 2) {
    const char *task = argv[next];
    long us = atol(argv[next + 1]) * 1000;
    if (is(task, "parse"))
      serve(parse_order, us);
    else if (is(task, "render"))
      serve(render_receipt, us);
    else if (is(task, "settle"))
      settle_books(us);
    else
      markup(us);
  }
}
