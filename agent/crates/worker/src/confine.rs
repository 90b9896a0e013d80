//! What a worker gives up before its first request.

use std::io;

use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Role;

const NOBODY: u32 = 65534;

const TO_READ: CapabilitySet = CapabilitySet::DAC_READ_SEARCH;
/// To connect to another user's socket, and to replace another user's file in `/tmp`.
const TO_WRITE: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::FOWNER);

pub fn enter(role: Role) -> io::Result<()> {
    let agent = process::getppid();
    // SAFETY: the process has opened nothing yet, so no object owns a descriptor in this range.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        close_listed_descriptors()?;
    }
    lower(Resource::Core, 0)?;
    match role {
        Role::Opener { may_write } => {
            thread::set_name(c"cairn-opener")?;
            empty_bounding_set()?;
            // `DAC_OVERRIDE` lets it read too, and may be all that the agent was given.
            let held = thread::capabilities(None)?.permitted;
            keep_capabilities(match held.contains(CapabilitySet::DAC_READ_SEARCH) {
                _ if may_write => TO_READ | TO_WRITE,
                true => TO_READ,
                false => CapabilitySet::DAC_OVERRIDE,
            })?;
        }
        Role::Parser { memory_bytes } => {
            thread::set_name(c"cairn-parser")?;
            // Under memory pressure the kernel should take a parser before any workload.
            if let Err(error) = std::fs::write("/proc/self/oom_score_adj", "1000") {
                eprintln!("cairn: cannot raise the parser's OOM score: {error}");
            }
            drop_privileges()?;
            // Unlike the limit on address space, this one leaves room to map a huge file.
            lower(Resource::Data, memory_bytes)?;
            lower(Resource::Nproc, 0)?;
        }
    }
    // A change of credentials resets both of these.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != agent {
        return Err(io::Error::other("the agent has gone"));
    }
    Ok(())
}

/// For container runtimes whose system call filter predates `close_range`.
fn close_listed_descriptors() -> io::Result<()> {
    let listed: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in listed.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: no object owns these. The listing's own is closed already, which does no harm.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn lower(resource: Resource, to: u64) -> io::Result<()> {
    let limit = Some(to.min(process::getrlimit(resource).current.unwrap_or(u64::MAX)));
    let both = Rlimit { current: limit, maximum: limit };
    Ok(process::setrlimit(resource, both)?)
}

/// These calls act on one thread, which is all that a worker has.
fn drop_privileges() -> io::Result<()> {
    empty_bounding_set()?;
    // An agent without CAP_KILL could not stop a worker that belongs to another user.
    let held = thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::KILL) {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        where_allowed(thread::set_thread_groups(&[]))?;
        where_allowed(thread::set_thread_res_gid(group, group, group))?;
        where_allowed(thread::set_thread_res_uid(user, user, user))?;
    }
    keep_capabilities(CapabilitySet::empty())
}

fn empty_bounding_set() -> io::Result<()> {
    (0..u64::BITS).try_for_each(|bit| {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        where_allowed(thread::remove_capability_from_bounding_set(capability))
    })
}

/// Gives up all others, for the calling thread and for the threads and programs that it starts.
pub fn keep_capabilities(kept: CapabilitySet) -> io::Result<()> {
    // Otherwise user 0 would get them all back with the next program.
    thread::set_no_new_privs(true)?;
    let held = thread::capabilities(None)?;
    let sets = CapabilitySets {
        effective: held.effective & kept,
        permitted: held.permitted & kept,
        inheritable: held.inheritable & kept,
    };
    Ok(thread::set_capabilities(None, sets)?)
}

/// `EINVAL` is a capability that this kernel lacks, or a user that this namespace lacks.
fn where_allowed(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::PERM | Errno::INVAL) => Ok(()),
        other => Ok(other?),
    }
}
