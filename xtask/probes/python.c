// Prints where the CPython whose headers it is built with keeps each field of Cairn's `Layout`,
// and where `_Py_DebugOffsets` says so.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

static void print(const char *name, long offset, long position) {
  printf("%s %ld %ld\n", name, offset, position);
}

#if PY_MINOR_VERSION >= 13
#define POSITION(entry) offsetof(_Py_DebugOffsets, entry)
#else
#define POSITION(entry) -1
#endif

#define FIELD(name, type, member, entry) print(#name, offsetof(type, member), POSITION(entry))
#define FIXED(name, offset) print(#name, offset, -1)
#define ABSENT(name) FIXED(name, -1)

int main(void) {
  FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
  FIELD(interpreter_next, PyInterpreterState, next, interpreter_state.next);
#if PY_MINOR_VERSION >= 11
  FIELD(interpreter_threads, PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
  FIELD(interpreter_threads, PyInterpreterState, tstate_head, none);
#endif
  FIELD(thread_next, PyThreadState, next, thread_state.next);
  FIELD(thread_id, PyThreadState, thread_id, thread_state.thread_id);

#if PY_MINOR_VERSION >= 13
  FIELD(thread_frame, PyThreadState, current_frame, thread_state.current_frame);
  ABSENT(cframe_frame);
#elif PY_MINOR_VERSION >= 11
  FIELD(thread_frame, PyThreadState, cframe, none);
  FIELD(cframe_frame, _PyCFrame, current_frame, none);
#else
  FIELD(thread_frame, PyThreadState, frame, none);
  ABSENT(cframe_frame);
#endif

#if PY_MINOR_VERSION >= 13
  FIELD(frame_previous, _PyInterpreterFrame, previous, interpreter_frame.previous);
  FIELD(frame_code, _PyInterpreterFrame, f_executable, interpreter_frame.executable);
  FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
#elif PY_MINOR_VERSION >= 11
  FIELD(frame_previous, _PyInterpreterFrame, previous, none);
  FIELD(frame_code, _PyInterpreterFrame, f_code, none);
  FIELD(frame_instruction, _PyInterpreterFrame, prev_instr, none);
#else
  FIELD(frame_previous, PyFrameObject, f_back, none);
  FIELD(frame_code, PyFrameObject, f_code, none);
  FIELD(frame_instruction, PyFrameObject, f_lasti, none);
#endif

#if PY_MINOR_VERSION == 11
  FIELD(frame_is_entry, _PyInterpreterFrame, is_entry, none);
#else
  ABSENT(frame_is_entry);
#endif
#if PY_MINOR_VERSION >= 12
  _Static_assert(FRAME_OWNED_BY_FRAME_OBJECT == 2, "later owners are taken to be the C stack");
  FIELD(frame_owner, _PyInterpreterFrame, owner, interpreter_frame.owner);
#else
  ABSENT(frame_owner);
#endif

#if PY_MINOR_VERSION >= 11
  FIELD(code_name, PyCodeObject, co_qualname, code_object.qualname);
#else
  FIELD(code_name, PyCodeObject, co_name, none);
#endif
  FIELD(code_file, PyCodeObject, co_filename, code_object.filename);
  FIELD(code_first_line, PyCodeObject, co_firstlineno, code_object.firstlineno);
#if PY_MINOR_VERSION >= 10
  FIELD(code_lines, PyCodeObject, co_linetable, code_object.linetable);
#else
  FIELD(code_lines, PyCodeObject, co_lnotab, none);
#endif
#if PY_MINOR_VERSION >= 11
  FIELD(code_bytecode, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
#else
  ABSENT(code_bytecode);
#endif

  FIELD(text_length, PyASCIIObject, length, unicode_object.length);
  FIELD(text_state, PyASCIIObject, state, unicode_object.state);
  print("text_ascii", sizeof(PyASCIIObject), POSITION(unicode_object.asciiobject_size));
  FIXED(text_wide, sizeof(PyCompactUnicodeObject));
  FIELD(bytes_data, PyBytesObject, ob_sval, bytes_object.ob_sval);
}
