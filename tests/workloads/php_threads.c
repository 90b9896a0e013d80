// Runs PHP in two threads at once, as a threaded web server does. Takes milliseconds.
// The C function threadN only ever runs the PHP function inN.
#include <pthread.h>
#include <sapi/embed/php_embed.h>

static int milliseconds;

static void serve(int number) {
  char script[200];
  snprintf(script, sizeof script,
           "function in%d() { for ($stop = microtime(true) + %d / 1000; microtime(true) < $stop; )"
           " for ($n = 0; $n < 9999; $n++); } in%d();",
           number, milliseconds, number);
  ts_resource(0);
  if (php_request_startup() != SUCCESS)
    exit(1);
  // This makes the program refer to the library's variables, and so have copies of them.
  zend_first_try { zend_eval_string(script, NULL, "script"); }
  zend_end_try();
  php_request_shutdown(NULL);
  ts_free_thread();
}

void *thread0(void *unused) { serve(0); return unused; }
void *thread1(void *unused) { serve(1); return unused; }

int main(int count, char **words) {
  pthread_t threads[2];
  milliseconds = atoi(words[count - 1]);
  if (php_embed_init(0, NULL) != SUCCESS || pthread_create(&threads[0], NULL, thread0, NULL) ||
      pthread_create(&threads[1], NULL, thread1, NULL))
    return 1;
  pthread_join(threads[0], NULL);
  pthread_join(threads[1], NULL);
  php_embed_shutdown();
}
