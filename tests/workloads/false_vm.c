// Exports what makes Cairn take a file for a runtime, but for none that it can read.
// Build it with -DMILLISECONDS, the time for which it spins.
#include "workload.h"

#if defined(OPENJ9)
KEEP void J9_CreateJavaVM(void) {}
#elif defined(FUTURE_V8)
int v8dbg_SmiTagMask = 1;
int _ZN2v88internal7Version6major_E = 99, _ZN2v88internal7Version6minor_E = 1;
#elif defined(FUTURE_DOTNET)
KEEP void coreclr_initialize(void) {}
const char version[] = "@(#)Version 99.0.1";
#elif defined(FUTURE_OTP)
const char etp_otp_release[] = "99";
#elif defined(OLD_PERL)
KEEP void Perl_runops_standard(void) {}
const char PL_version = 26;
#elif defined(FUTURE_PHP)
KEEP void execute_ex(void) {}
KEEP void zend_execute(void) {}
const char build[] = "API20991231,NTS";
#elif defined(FUTURE_RUBY)
KEEP void rb_profile_frames(void) {}
const char ruby_version[] = "9.1.0";
#else
// HotSpot's tables, with one field and one type.
const char *const structs[8] = {"Method", "_constMethod"}, *const types[4] = {"Method"};
const void *gHotSpotVMStructs = structs, *gHotSpotVMTypes = types;
long gHotSpotVMStructEntryArrayStride = 32, gHotSpotVMStructEntryTypeNameOffset = 0,
     gHotSpotVMStructEntryFieldNameOffset = 8, gHotSpotVMStructEntryIsStaticOffset = 16,
     gHotSpotVMStructEntryOffsetOffset = 24, gHotSpotVMStructEntryAddressOffset = 24,
     gHotSpotVMTypeEntryArrayStride = 16, gHotSpotVMTypeEntryTypeNameOffset = 0,
     gHotSpotVMTypeEntrySizeOffset = 8;
#endif

KEEP void run(void) { SPIN(MILLISECONDS * 1000L); }

int main(int argc, char **) {
  run();
  if (argc > 1)
    pause_for_test();
}
