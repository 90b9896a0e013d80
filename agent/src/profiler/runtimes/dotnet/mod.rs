//! .NET's runtime, CoreCLR. This names the code that it compiles. Precompiled code is named from its
//! assembly, as any file's code is.

mod build;
mod instructions;

use cairn_ebpf::runtimes::dotnet::{Clr, Description, ID, Method, UNKNOWN_BUILD};
use cairn_ebpf::runtimes::{DescriptionWords, RuntimeId, VmEntry};
use cairn_profile::Line;
use cairn_profile::units::Address;
use cairn_worker::FunctionAround;
use cairn_worker::formats::assembly::place_in_method;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::arguments::Options;
use super::runtime::Runtime;
use super::vm::{AttachError, Memory, PlaceInFile, Vm, while_unchanged};
use build::Build;
use cairn_worker::formats::symbols::Symbols;

pub struct DotNet;

impl Runtime for DotNet {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.dotnet
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "dotnet"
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
        let clr =
            postcard::from_bytes::<Build>(layout).ok().and_then(|build| build.clr(bias, memory));
        Ok(Box::new(clr.ok_or(AttachError::NotYet)?))
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "dotnet",
            with_value: &["--runtimeconfig", "--depsfile", "--roll-forward"],
            naming: &["exec"],
            with_code: &[],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        super::vm::fuzz(bytes, |memory| {
            _ = self.attach(bytes, 4096, memory);
            if let Some(mut clr) = memory.get::<Clr>(4096, 0_u64) {
                clr.major_version %= 11;
                let identity = Method::read(memory, &clr, 4112).identity;
                clr.locate(memory, [4112, identity, 40, 0, 0]);
                clr.symbolize(memory, [4112, identity, 40, 0, 0]);
            }
        });
    }
}

impl Vm for Clr {
    fn entry(&self) -> VmEntry {
        VmEntry::new(ID, self)
    }

    fn locate(&mut self, memory: &mut Memory, frame: DescriptionWords) -> Option<PlaceInFile> {
        let frame: Description = bytemuck::cast(frame);
        with_method(self, memory, &frame, |memory, method| {
            (method.row != 0).then_some(())?;
            let is_same_build =
                frame.build != UNKNOWN_BUILD && method.build(memory, self) == frame.build;
            (frame.build == 0 || is_same_build).then_some(())?;
            let instruction = instructions::at(self, memory, frame.header, frame.offset);
            let address = Address(assembly_name(self, memory, &method)?);
            let offset = place_in_method(method.row as u32, instruction);
            Some(PlaceInFile { address, stamp: frame.build, offset })
        })
    }

    fn symbolize(&mut self, memory: &mut Memory, frame: DescriptionWords) -> Option<Vec<Line>> {
        let frame: Description = bytemuck::cast(frame);
        if frame.header == 0 {
            return Some(vec![Line::function("[stub]")]);
        }
        let name = with_method(self, memory, &frame, |memory, method| match method.row {
            0 => memory.c_string(method.name),
            _ => assembly_name(self, memory, &method)
                .and_then(|it| memory.c_string(it))
                .map(|it| format!("[{it}]")),
        });
        Some(vec![Line::function(name?)])
    }
}

/// What `read` makes of a frame's method, if that is still the one that was sampled.
fn with_method<T>(
    clr: &Clr,
    memory: &mut Memory,
    frame: &Description,
    read: impl FnOnce(&mut Memory, Method) -> Option<T>,
) -> Option<T> {
    let method = |memory: &mut Memory| Method::read(memory, clr, frame.header);
    while_unchanged(
        memory,
        |memory| method(memory).identity == frame.identity,
        |memory| {
            let method = method(memory);
            read(memory, method)
        },
    )
}

/// The address of the name of the assembly that defines a method. It lies in that assembly's file.
///
/// Before .NET 9, a generic type belongs to the module of one of its arguments. It then has its own in
/// one of its optional slots: two come before its table of virtual methods, and the rest after.
fn assembly_name(clr: &Clr, memory: &mut Memory, method: &Method) -> Option<u64> {
    const HAS_OWN_MODULE: u16 = 0x10;
    const IS_GENERIC: u32 = 0x30;
    let flags: u32 = memory.get(method.owner, 0_u64)?;
    if clr.major_version >= 9 || flags & IS_GENERIC == 0 {
        return Some(method.name);
    }
    // Instances that share their code point to the one that has it, with a tag.
    let shared: u64 = memory.get(method.owner, 40_u64)?;
    let owner = if shared & 3 == 0 { method.owner } else { shared & !3 };
    let [slots, _, virtuals]: [u16; 3] = memory.get(owner, 8_u64)?;
    let module = match (slots & HAS_OWN_MODULE, u64::from((slots & 0xf).count_ones())) {
        (0, _) => 24,
        (_, before @ ..2) => 48 + 8 * before,
        (_, before) => 48 + 8 * (before + u64::from(virtuals.div_ceil(8))),
    };
    let module = memory.pointer(owner, module)?;
    memory.pointer(module, clr.module_name)
}
