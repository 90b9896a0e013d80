//! Decodes the records of the stack ring and the cold ring.

use cairn_ebpf::runtimes::{DESCRIPTION_MARK, DescriptionHeader, InterpretedFrame, VmFrame};
use cairn_ebpf::sampling::{ColdHeader, CountKey, SampleHeader};
use cairn_ebpf::tracking::Generation;
use cairn_profile::text::until_zero;
use cairn_profile::units::{Address, KernelAddress, Pid, Timestamp};
use cairn_profile::{Cgroups, Round, Tag, Truncation};

use crate::profiler::model::{Mapping, Moment};
use crate::profiler::track::is_anonymous;
use crate::profiler::unwind::{StackCopy, StackPieces};

/// A stack as the sampler sent it. Each address is inside the sampled or the calling instruction.
pub struct RawSample {
    pub header: SampleHeader,
    /// For a page fault, the mapping that it touched.
    pub fault_mapping: Option<Box<str>>,
    pub kernel: Vec<KernelAddress>,
    pub interpreted: Vec<InterpretedFrame>,
    pub user: Vec<Address>,
    /// A VM's frames, each with how many of `user` lie between it and the leaf.
    pub vm: Vec<(usize, VmFrame)>,
    /// How many frames `user` lacks after its first `INNERMOST_FRAMES`.
    pub left_out: u32,
    /// Addresses that the stack lacks, and whose ranges the sampler needs all the same.
    pub passed: Vec<Address>,
    /// Mappings that may hold the process's VM, and have yet to be looked at.
    pub candidates: Vec<Mapping>,
    pub truncation: Option<Truncation>,
    pub counted: Counted,
    /// Until a cold sample is unwound.
    pub rest: Option<StackCopy>,
}

/// What the sampler says of one of an interpreter's functions.
pub struct Description {
    pub header: DescriptionHeader,
    /// In a format of the runtime's own.
    pub body: Box<[u8]>,
}

impl Description {
    /// `None` for any other record of the stack ring.
    pub fn from_stack_ring(record: &[u8]) -> Option<Self> {
        let (header, body) = record.split_at_checked(size_of::<DescriptionHeader>())?;
        let header: DescriptionHeader = bytemuck::pod_read_unaligned(header);
        (header.mark == DESCRIPTION_MARK).then(|| Self { header, body: body.into() })
    }
}

/// Who counts the samples that have this stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    InKernel(CountKey),
    /// The agent: this is one cold sample.
    Here {
        key: CountKey,
        weight: u64,
    },
}

impl RawSample {
    pub fn from_stack_ring(record: &[u8]) -> Option<Self> {
        let (header, body) = record.split_at_checked(size_of::<SampleHeader>())?;
        Self::with_frames(bytemuck::pod_read_unaligned(header), body).map(|(sample, _)| sample)
    }

    /// `None` also for a record that only adds to `pieces`.
    pub fn from_cold_ring(record: &[u8], pieces: &mut StackPieces) -> Option<Self> {
        let (header, body) = record.split_at_checked(size_of::<ColdHeader>())?;
        let header: ColdHeader = bytemuck::pod_read_unaligned(header);
        let (sample, stack) = Self::with_frames(header.sample, body)?;
        Some(Self {
            counted: Counted::Here { key: sample.header.key, weight: sample.header.weight },
            rest: Some(pieces.add(&header, stack)?),
            ..sample
        })
    }

    fn with_frames(header: SampleHeader, body: &[u8]) -> Option<(Self, &[u8])> {
        let (fault_mapping, body) =
            body.split_at_checked(usize::from(header.fault_mapping_words) * 8)?;
        let (kernel, body) = body.split_at_checked(usize::from(header.kernel_frames) * 8)?;
        let (interpreted, body) = body.split_at_checked(header.interpreted_frames as usize * 8)?;
        let (user, body) = body.split_at_checked(usize::from(header.user_frames) * 8)?;
        let (mut addresses, mut vm) = (Vec::with_capacity(user.len() / 8), Vec::new());
        for word in words(user) {
            match VmFrame::from_word(word) {
                Some(frame) => vm.push((addresses.len(), frame)),
                None => addresses.push(Address(word)),
            }
        }
        let sample = Self {
            header,

            fault_mapping: (!fault_mapping.is_empty()).then(|| {
                match until_zero(fault_mapping).as_str() {
                    name if is_anonymous(name.as_bytes()) => "[anon]".into(),
                    name => name.into(),
                }
            }),
            // The kernel's unwinder gives return addresses, which may lie in the next function.
            kernel: words(kernel)
                .enumerate()
                .map(|(depth, ip)| KernelAddress(ip.wrapping_sub((depth > 0).into())))
                .collect(),
            interpreted: words(interpreted).map(InterpretedFrame).collect(),
            user: addresses,
            left_out: 0,
            passed: Vec::new(),
            candidates: Vec::new(),
            vm,
            truncation: Truncation::from_code(header.truncation),
            counted: Counted::InKernel(header.key),
            rest: None,
        };
        Some((sample, body))
    }

    pub fn round(&self) -> Round {
        Round(self.header.round)
    }

    pub fn is_crash(&self) -> bool {
        Tag::from_code(self.header.tag).is_some_and(Tag::is_signal)
    }

    pub fn has_user_stack(&self) -> bool {
        !self.user.is_empty() || !self.vm.is_empty() || self.rest.is_some()
    }

    /// Whether the sampler lacked a range or a rule for it.
    pub fn was_unknown_to_sampler(&self) -> bool {
        matches!(self.counted, Counted::Here { .. })
            || matches!(self.truncation, Some(Truncation::ColdBudget | Truncation::ColdRing))
    }

    /// Whether the sampler stopped before it looked up a rule for the last address, or that address
    /// is only a placeholder.
    pub fn ends_in_a_guess(&self) -> bool {
        use Truncation::{ColdBudget, ColdRing, UnknownCode};
        matches!(self.truncation, Some(ColdBudget | ColdRing | UnknownCode))
    }

    pub fn moment(&self) -> Moment {
        let SampleHeader { key, born, time, .. } = self.header;
        Moment {
            pid: Pid(key.pid),
            born: Timestamp(born),
            time: Timestamp(time),
            // The sampler reads the generation only when it has a user stack to unwind.
            generation: if key.generation.0 == 0 {
                Generation::changing(time)
            } else {
                key.generation
            },
        }
    }

    /// Its process's ID and identity.
    pub fn process(&self) -> (Pid, u64) {
        (Pid(self.header.key.pid), self.header.identity)
    }

    pub fn cgroups(&self) -> Cgroups {
        Cgroups { unified: self.header.key.cgroup, pids: self.header.pids_cgroup }
    }

    /// The main thread's name.
    pub fn comm(&self) -> String {
        until_zero(&self.header.comm)
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + (self.kernel.len() + self.interpreted.len() + self.user.len()) * 8
            + size_of_val(self.vm.as_slice())
            + self.rest.as_ref().map_or(0, StackCopy::bytes)
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}
