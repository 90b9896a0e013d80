// A Node.js addon for spinner.js. It declares the little of Node-API that it needs.
// Build it with -DMILLISECONDS, the time for which it spins.
#include "workload.h"

typedef void *value;
extern int napi_create_function(void *, const char *, size_t, value (*)(void *, void *), void *, value *);
extern int napi_get_cb_info(void *, void *, size_t *, value *, value *, void **);
extern int napi_call_function(void *, value, value, size_t, const value *, value *);

KEEP void spin_in_c(void) { SPIN(MILLISECONDS * 1000L); }

// Spins, and then calls its argument.
KEEP value through_c(void *env, void *call) {
  value callback, self, result;
  size_t count = 1;
  spin_in_c();
  napi_get_cb_info(env, call, &count, &callback, &self, NULL);
  napi_call_function(env, self, callback, 0, NULL, &result);
  return result;
}

value napi_register_module_v1(void *env, value) {
  value function;
  napi_create_function(env, "throughC", 8, through_c, NULL, &function);
  return function;
}
