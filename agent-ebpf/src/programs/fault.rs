//! Names the mapping that a page fault touched, from the kernel's own list at that instant.

use core::ffi::c_void;
use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;

use crate::maps::setup;
use crate::scratch::Scratch;
use crate::task::{Task, field};
use crate::vmas::{self, Contents, ENOENT};

/// Room for the longest name of a file.
pub const MAX_WORDS: usize = 32;

/// The kernel maps nothing this close below the main thread's stack, so that it can grow.
const STACK_ROOM: u64 = 128 << 20;

/// Puts the name into the scratch's first words.
#[inline(always)]
pub fn name(scratch: &mut Scratch, address: u64) {
    let mm = Task::current().mm();
    let stack: u64 = field(mm, setup!(offsets.mm_start_stack));
    let name = match vmas::find_patiently(address) {
        Ok(vma) if vma.file != 0 => return name_file(scratch, vma.file),
        Ok(vma) if vma.contents() != Contents::Anonymous => const { words("[special]") },
        Ok(vma) if (vma.start..=vma.end).contains(&stack) => const { words("[stack]") },
        Ok(vma)
            if vma.start < Task::current().program_break()
                && vma.end > field(mm, setup!(offsets.mm_start_brk)) =>
        {
            const { words("[heap]") }
        }
        Ok(_) => const { words("[anon]") },
        Err(ENOENT) if stack.wrapping_sub(address) < STACK_ROOM => const { words("[stack]") },
        Err(ENOENT) => const { words("[unmapped]") },
        // Another thread is changing the list.
        Err(_) => const { words("[unknown]") },
    };
    (scratch.words[0], scratch.words[1]) = (name as u64, (name >> 64) as u64);
    scratch.header.sample.fault_mapping_words = 2;
}

#[inline(always)]
fn name_file(scratch: &mut Scratch, file: u64) {
    let name: u64 = field(field(file, setup!(offsets.file_dentry)), setup!(offsets.dentry_name));
    // SAFETY: the words have that much room.
    let with_zero = unsafe {
        let words = scratch.words.as_mut_ptr().cast();
        bpf_probe_read_kernel_str(words, MAX_WORDS as u32 * 8, name as *const c_void)
    };
    let length = with_zero.max(1) as usize - 1;
    // What an earlier sample left behind the name must not get into the key.
    scratch.words[black_box(length / 8) % MAX_WORDS] &= (1 << (length % 8 * 8)) - 1;
    scratch.header.sample.fault_mapping_words = (length / 8 + 1) as u8;
}

const fn words(text: &str) -> u128 {
    let mut padded = [0; 16];
    padded.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    u128::from_le_bytes(padded)
}
