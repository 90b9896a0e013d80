//! Prints what `php.c` does, for the PHP whose bindings it is built with.

include!("fields.rs");

fn main() {
    println!("({:?}, {ZEND_MODULE_API_NO})", env!("VERSION"));
    fields!(zend_executor_globals: globals_frame = current_execute_data);
    fields!(zend_execute_data: frame_op = opline, frame_function = func, frame_flags = This.u1);
    fields!(zend_execute_data: frame_previous = prev_execute_data);
    fields!(zend_op_array: function_name = function_name, function_class = scope);
    fields!(zend_op_array: function_ops = opcodes, function_op_count = last);
    fields!(zend_op_array: function_file = filename, function_first_line = line_start);
    fields!(zend_class_entry: class_name = name);
    value("op_bytes", size_of::<zend_op>());
    fields!(zend_op: op_line = lineno);
    fields!(zend_string: string_length = len);
    assert_eq!(std::mem::offset_of!(zend_string, val), std::mem::offset_of!(zend_string, len) + 8);
}
