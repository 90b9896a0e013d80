// Prints each field of Cairn's `Layout`, for the Perl whose headers it is built with.
#include <config.h>
// A build for an old C library names this header.
#undef I_XLOCALE
#ifdef WITHOUT_THREADS
#undef USE_ITHREADS
#undef USE_REENTRANT_API
#undef MULTIPLICITY
#endif
#define PERL_NO_INLINE_FUNCTIONS
#pragma GCC diagnostic ignored "-Wunused-function"
#include <EXTERN.h>
#include <perl.h>

#define VALUE(name, value) printf(#name ": %zu,\n", (size_t)(value))
#define FIELD(name, type, member) VALUE(name, offsetof(type, member))

_Static_assert(CXt_SUB == 9 && CXt_EVAL == 11 && SVt_PVCV == 13 && CVf_NAMED == 0x8000 && SVf_OOK == 0x2000000,
               "the sampler knows these");
_Static_assert(offsetof(PERL_CONTEXT, blk_sub.retop) == offsetof(PERL_CONTEXT, blk_eval.retop) &&
                   offsetof(PERL_CONTEXT, blk_sub.cv) == offsetof(PERL_CONTEXT, blk_format.cv),
               "it reads all calls alike");

int main(void) {
#ifdef WITHOUT_THREADS
  printf("interpreter_statement: 0, interpreter_stack: 0,\n");
  FIELD(statement_file, COP, cop_filegv);
#else
  FIELD(interpreter_statement, PerlInterpreter, Icurcop);
  FIELD(interpreter_stack, PerlInterpreter, Icurstackinfo);
  FIELD(statement_file, COP, cop_file);
#endif
  FIELD(statement_line, COP, cop_line);
  FIELD(stack_contexts, PERL_SI, si_cxstack);
  FIELD(stack_previous, PERL_SI, si_prev);
  FIELD(stack_top, PERL_SI, si_cxix);
  FIELD(stack_top_call, PERL_SI, si_cxsubix);
  VALUE(context_bytes, sizeof(PERL_CONTEXT));
  FIELD(context_statement, PERL_CONTEXT, blk_oldcop);
  FIELD(context_return, PERL_CONTEXT, blk_sub.retop);
  FIELD(context_sub, PERL_CONTEXT, blk_sub.cv);
  FIELD(sub_stash, XPVCV, xcv_stash);
  FIELD(sub_glob, XPVCV, xcv_gv_u);
  FIELD(sub_flags, XPVCV, xcv_flags);
  FIELD(glob_name, XPVGV, xiv_u.xivu_namehek);
  FIELD(glob_stash, XPVGV, xnv_u.xgv_stash);
  FIELD(stash_max, XPVHV, xhv_max);
#if PERL_VERSION >= 36
  FIELD(stash_extra, struct xpvhv_with_aux, xhv_aux);
#else
  VALUE(stash_extra, 0);
#endif
  FIELD(extra_name_count, struct xpvhv_aux, xhv_name_count);
}
