//! Lists the node's processes. `heap` must choose its targets before any of them has a sample.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use cairn_ebpf::sampling::mix;
use cairn_profile::Process;
use cairn_profile::units::Pid;
use tokio::sync::mpsc;

use crate::output::discovery::Cgroup;
use crate::profiler::track;

pub const PERIOD: Duration = Duration::from_secs(2);

/// Its identity is not the sampler's, and changes with its start, its name and its program.
pub struct Resident {
    pub process: Process,
    pub cgroup: Arc<Cgroup>,
}

/// Sends a list in each period, for as long as the receiver lives.
pub fn start() -> io::Result<mpsc::Receiver<Vec<Arc<Resident>>>> {
    let (sender, receiver) = mpsc::channel(1);
    let run = move || {
        let mut known = HashMap::<Pid, Arc<Resident>>::new();
        loop {
            let all = track::processes()
                .into_iter()
                .filter_map(|pid| Some((pid, read(pid, known.get(&pid))?)));
            known = all.collect();
            if sender.blocking_send(known.values().cloned().collect()).is_err() {
                return;
            }
            thread::sleep(PERIOD);
        }
    };
    thread::Builder::new().name("cairn-census".to_owned()).spawn(run).map(|_| receiver)
}

/// `None` for a kernel thread, and for a process that has ended.
fn read(pid: Pid, before: Option<&Arc<Resident>>) -> Option<Arc<Resident>> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields = Vec::from_iter(rest.split_ascii_whitespace());
    // When it began, and where its code does.
    let [born, code] = [19, 23].map(|index| fields.get(index)?.parse::<u64>().ok());
    let identity = mix(mix(pid.0.into(), born?), code.filter(|&code| code != 0)?);
    let identity = name.bytes().map(u64::from).fold(identity, mix);
    if let Some(before) = before.filter(|it| it.process.identity == identity) {
        return Some(Arc::clone(before));
    }
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?.to_string_lossy().into_owned();
    let process = Process { executable: Some(executable), identity, ..Process::named(pid, name) };
    Some(Arc::new(Resident { process, cgroup: Cgroup::of_process(pid)?.into() }))
}
