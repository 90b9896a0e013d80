//! Prints each field of Cairn's `Layout`, for the Ruby whose bindings it is built with.

include!("fields.rs");

use std::mem::{size_of_val, zeroed};

fn main() {
    fields!(rb_execution_context_struct: context_stack = vm_stack, context_words = vm_stack_size);
    fields!(rb_execution_context_struct: context_frame = cfp, context_thread = thread_ptr);
    fields!(rb_thread_struct: thread_context = ec);
    value("frame_bytes", size_of::<rb_control_frame_struct>());
    fields!(rb_control_frame_struct: frame_pc = pc, frame_code = iseq, frame_environment = ep);
    fields!(rb_control_frame_struct: frame_jit_return = jit_return);
    fields!(rb_iseq_struct: code_body = body);
    fields!(rb_iseq_constant_body: body_words = iseq_size, body_instructions = iseq_encoded);
    fields!(rb_iseq_constant_body: body_path = location.pathobj, body_label = location.label);
    fields!(rb_iseq_constant_body: body_first_line = location.first_lineno);
    // SAFETY: it has only numbers.
    let location: rb_iseq_location_struct = unsafe { zeroed() };
    value("first_line_shift", size_of_val(&location.first_lineno) / 8);
    fields!(rb_iseq_constant_body: body_places = insns_info.body);
    fields!(rb_iseq_constant_body: body_place_count = insns_info.size);
    fields!(rb_iseq_constant_body: body_place_index = insns_info.succ_index_table);
    value("place_bytes", size_of::<iseq_insn_info_entry>());
    fields!(rb_method_entry_struct: entry_definition = def, entry_owner = owner);
    fields!(rb_method_definition_struct: definition_id = original_id);
    #[cfg(any(release = "3.1", release = "3.2"))]
    {
        println!("class_path: 0, class_attached: 0,");
        fields!(RString: string_length = as_.heap.len);
    }
    #[cfg(not(any(release = "3.1", release = "3.2")))]
    {
        fields!(RClass_and_rb_classext_t: class_path = classext.classpath);
        fields!(RClass_and_rb_classext_t: class_attached = classext.as_.singleton_class);
        fields!(RString: string_length = len);
    }
    value("singleton_flag", ruby_fl_type_RUBY_FL_SINGLETON as usize);
    fields!(RString: string_pointer = as_.heap.ptr, string_embedded = as_.embed.ary);
    value("last_operator", ruby_method_ids_tLAST_OP_ID as usize);
    value("first_free_id", ruby_method_ids_tNEXT_ID as usize);
}
