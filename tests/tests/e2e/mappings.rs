//! The `mmap` event and `cairn maps`.
