//! Counters, tracepoints and time off the CPU.
