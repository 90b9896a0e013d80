//! BEAM, the emulator of Erlang and Elixir, with its JIT.

mod build;
mod functions;

use cairn_ebpf::runtimes::beam::{Emulator, ID};
use cairn_ebpf::runtimes::{DescriptionWords, RuntimeId, VmEntry};
use cairn_profile::Line;
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::runtime::Runtime;
use super::vm::{AttachError, Memory, Vm, while_unchanged};
use build::Build;
use cairn_worker::formats::symbols::Symbols;

pub struct Beam;

struct Process {
    emulator: Emulator,
    /// The address of the table of atoms.
    atoms: u64,
    release: u8,
}

impl Runtime for Beam {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.erlang
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "beam"
    }

    fn is_vm(&self) -> bool {
        true
    }

    fn detect(&self, file: &[u8], _: FunctionAround<'_>) -> Option<Interpreter> {
        let build = Build::detect(&Symbols::parse(file)?)?;
        let layout = build.map(|build| postcard::to_stdvec(&build).unwrap_or_default());
        Some(Interpreter::without_loops(ID.0, layout))
    }

    fn attach(
        &self,
        layout: &[u8],
        bias: u64,
        memory: &mut Memory,
    ) -> Result<Box<dyn Vm>, AttachError> {
        let build: Build = postcard::from_bytes(layout).map_err(|_| AttachError::NotYet)?;
        let emulator = build.emulator(bias, memory).ok_or(AttachError::NotYet)?;
        Ok(Box::new(Process {
            emulator,
            atoms: bias.wrapping_add(build.atoms),
            release: build.release,
        }))
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        super::vm::fuzz(bytes, |memory| {
            _ = self.attach(bytes, 4096, memory);
            if let Some((emulator, release)) = memory.get(4096, 0_u64).zip(bytes.last()) {
                let mut process = Process { emulator, atoms: 4200, release: 25 + release % 4 };
                let frame = memory.get(4096, 64_u64).unwrap_or_default();
                process.symbolize(memory, frame);
            }
        });
    }
}

impl Vm for Process {
    fn entry(&self) -> VmEntry {
        VmEntry::new(ID, &self.emulator)
    }

    fn symbolize(&mut self, memory: &mut Memory, frame: DescriptionWords) -> Option<Vec<Line>> {
        let [module, identity, address, ..] = frame;
        let reader = functions::Reader { atoms: self.atoms, release: self.release };
        let mut read = || {
            while_unchanged(
                memory,
                |memory| self.emulator.identity(memory, module) == identity,
                |memory| reader.line(memory, module, self.emulator.module_functions, address),
            )
        };
        // The digest lies apart from the names, so a module may have gone and come back between the
        // two checks. It will not do so twice alike.
        let line = read()?;
        (read()? == line).then(|| vec![line])
    }
}
