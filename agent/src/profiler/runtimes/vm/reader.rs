//! The thread that reads one process's VM.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use cairn_ebpf::runtimes::{CodeId, DescriptionWords};
use cairn_profile::units::Address;

use super::files::MappedFiles;
use super::names::PATIENCE;
use super::{AttachError, Memory, Shared, Vm, VmFile};
use crate::profiler::files::ProcessHandle;
use crate::profiler::runtimes::generated::ProcessId;
use crate::profiler::stats::Fallback;

/// A VM that is starting is looked at again after a quarter of the time so far, and at least this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
/// After this, only another sample in the VM's file has it looked at again.
const LONGEST_START: Duration = Duration::from_secs(5);

enum Order {
    Attach(VmFile),
    Read(CodeId, DescriptionWords, Instant),
}

/// The thread ends when this is dropped.
pub struct Reader {
    pub process: ProcessId,
    /// Each frame in it has an entry among the names, which are limited.
    orders: Sender<Order>,
    /// Also for good, once the process has been refused.
    is_attaching: Arc<AtomicBool>,
}

impl Reader {
    pub(super) fn start(process: ProcessId, shared: &Arc<Shared>) -> io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let is_attaching = Arc::<AtomicBool>::default();
        let (shared, flag) = (Arc::clone(shared), Arc::clone(&is_attaching));
        let thread = std::thread::Builder::new().name("cairn-vm".to_owned()).stack_size(256 << 10);
        thread.spawn(move || run(process, &shared, &inbox, &flag))?;
        Ok(Self { process, orders, is_attaching })
    }

    pub fn attach(&self, file: VmFile) {
        if !self.is_attaching.swap(true, Relaxed) {
            self.send(Order::Attach(file));
        }
    }

    pub fn read(&self, code: CodeId, words: DescriptionWords) {
        self.send(Order::Read(code, words, Instant::now()));
    }

    fn send(&self, order: Order) {
        // The thread takes orders for as long as this exists.
        let _ = self.orders.send(order);
    }
}

fn run(process: ProcessId, shared: &Shared, orders: &Receiver<Order>, is_attaching: &AtomicBool) {
    let handle = ProcessHandle::open(process.pid, process.born);
    let has_ended = || handle.as_ref().is_none_or(ProcessHandle::has_ended);
    let is_forbidden = Cell::new(false);
    let source = |address, bytes: &mut [u8]| {
        let outcome = handle.as_ref().map(|handle| handle.read(Address(address), bytes));
        let error = outcome.as_ref().and_then(|it| it.as_ref().err()).map(io::Error::kind);
        is_forbidden.set(error == Some(io::ErrorKind::PermissionDenied));
        outcome.is_some() && error.is_none()
    };
    let memory = || Memory::new(&source, &shared.allowance);
    let attach = |file: &VmFile| {
        let began = Instant::now();
        loop {
            match (file.attach)(&mut memory()) {
                Err(_) if is_forbidden.get() => {
                    let name = "a VM whose memory it is not allowed to read";
                    break Err(AttachError::Unsupported(name.to_owned()));
                }
                Err(AttachError::NotYet) if began.elapsed() < LONGEST_START && !has_ended() => {
                    std::thread::sleep(SHORTEST_PAUSE.max(began.elapsed() / 4));
                }
                outcome => break outcome,
            }
        }
    };
    let mut files = MappedFiles::new(process.pid);
    let mut vm: Option<Box<dyn Vm>> = None;
    let mut runtime = None;
    for order in orders {
        match order {
            Order::Attach(file) => match attach(&file) {
                Ok(new) if !has_ended() => {
                    let mut entry = vm.insert(new).entry();
                    entry.file = file.id;
                    runtime = Some(entry.runtime);
                    match shared.map.lock().publish(process.pid, &entry) {
                        Ok(()) => is_attaching.store(false, Relaxed),
                        Err(_) => shared.stats.count_fallback(Fallback::NoRoom),
                    }
                }
                Err(AttachError::Unsupported(name)) => {
                    shared.refusals.lock().push((process.pid, name));
                }
                _ => is_attaching.store(false, Relaxed),
            },
            Order::Read(code, _, since) if since.elapsed() > PATIENCE => {
                shared.names.set(code, None, None)
            }
            Order::Read(code, words, _) => {
                let lines = vm.as_mut().and_then(|vm| {
                    let in_file = vm.locate(&mut memory(), words).and_then(|place| {
                        files.name(&shared.files, place, || {
                            vm.locate(&mut memory(), words) == Some(place)
                        })
                    });
                    in_file.or_else(|| vm.symbolize(&mut memory(), words))
                });
                shared.names.set(code, runtime, lines.filter(|_| !has_ended()));
            }
        }
    }
}
