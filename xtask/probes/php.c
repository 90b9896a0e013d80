// Prints the version of the PHP whose headers it is built with, and each field of Cairn's `Layout`.
#include <php.h>

#define VALUE(name, value) printf(#name ": %zu,\n", value)
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))

_Static_assert(ZEND_CALL_TOP == 1 << 17 && ZEND_INTERNAL_FUNCTION == 1, "the sampler knows these");

_Static_assert(offsetof(zend_string, val) == offsetof(zend_string, len) + 8, "it reads both at once");

int main(void) {
  printf("(\"%d.%d\", %d)\n", PHP_MAJOR_VERSION, PHP_MINOR_VERSION, ZEND_MODULE_API_NO);
  FIELD(globals_frame, zend_executor_globals, current_execute_data);
  FIELD(frame_op, zend_execute_data, opline);
  FIELD(frame_function, zend_execute_data, func);
  FIELD(frame_flags, zend_execute_data, This.u1.type_info);
  FIELD(frame_previous, zend_execute_data, prev_execute_data);
  FIELD(function_name, zend_op_array, function_name);
  FIELD(function_class, zend_op_array, scope);
  FIELD(function_ops, zend_op_array, opcodes);
  FIELD(function_op_count, zend_op_array, last);
  FIELD(function_file, zend_op_array, filename);
  FIELD(function_first_line, zend_op_array, line_start);
  FIELD(class_name, zend_class_entry, name);
  VALUE(op_bytes, sizeof(zend_op));
  FIELD(op_line, zend_op, lineno);
  FIELD(string_length, zend_string, len);
}
