//! Names for the kernel, its modules and BPF programs.

mod functions;
mod generated;
mod kallsyms;
mod modules;
mod source;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::units::{KernelAddress, Timestamp};
use cairn_profile::{Frame, FrameKind, Line, Module};

use self::functions::Functions;
use self::generated::GeneratedCode;
use self::kallsyms::Listing;
use self::modules::Modules;
use self::source::{Host, Source};
use crate::profiler::track::KernelCodeChange;

/// Listing the kernel's symbols takes it tens of milliseconds, so it is done at most this often.
const LISTING_PAUSE: Duration = Duration::from_secs(10);

pub struct KernelSymbols {
    source: Box<dyn Source>,
    /// `None` until the kernel has shown its symbols.
    core: Option<Functions>,
    generated: GeneratedCode,
    modules: Modules,
    last_listing: Option<Timestamp>,
    warned: bool,
    kernel: Arc<Module>,
    bpf: Arc<Module>,
}

/// Code outside the core that was at an address for some of a span.
struct Holder<'a> {
    /// `None` where it is not known which function of a module that was.
    function: Option<String>,
    /// `None` for generated code.
    module: Option<&'a Arc<Module>>,
}

impl KernelSymbols {
    pub fn new() -> Self {
        Self::reading(Box::new(Host))
    }

    fn reading(source: Box<dyn Source>) -> Self {
        let module = |path: &str, build_id| {
            let path = path.to_owned();
            Arc::new(Module { path, build_id, code: None })
        };
        let mut modules = Modules::default();
        modules.refresh(source.as_ref());
        Self {
            core: None,
            generated: GeneratedCode::default(),
            modules,
            last_listing: None,
            warned: false,
            kernel: module("[kernel]", source.build_id()),
            bpf: module("[bpf]", None),
            source,
        }
    }

    /// Takes note of a change. Changes come in time order, before any `name` that they affect.
    pub fn observe(&mut self, change: KernelCodeChange) {
        self.generated.observe(change);
    }

    /// Takes note that changes before `time` may have gone unobserved.
    pub fn observe_loss(&mut self, time: Timestamp) {
        self.generated.observe_loss(time);
    }

    /// One frame for each address, which was sampled at some time in `span`. Spans never go back.
    pub fn name(&mut self, addresses: &[KernelAddress], span: Range<Timestamp>) -> Vec<Frame> {
        self.generated.forget_before(span.start);
        self.modules.forget_before(span.start);
        self.learn(addresses, &span);
        addresses.iter().map(|&address| self.frame(address, &span)).collect()
    }

    /// Whether an address is in the kernel's own code, whose names never change.
    pub fn is_permanent(&self, address: KernelAddress) -> bool {
        self.core.as_ref().is_some_and(|core| core.covers(address))
    }

    /// Reads what naming `addresses` needs, and no more.
    fn learn(&mut self, addresses: &[KernelAddress], span: &Range<Timestamp>) {
        let mut wants_listing = false;
        for &address in addresses {
            match &self.core {
                Some(core) if core.covers(address) => continue,
                Some(_) => {}
                None => wants_listing = true,
            }
            if self.modules.last_read() < span.end {
                self.modules.refresh(self.source.as_ref());
            }
            if self.generated.holders(address, span).next().is_none() {
                wants_listing |= !self.generated.is_listed() || self.modules.is_unlisted(address);
            }
        }
        let now = self.source.now();
        let rested = |last| now.since(last) >= LISTING_PAUSE;
        if wants_listing && self.last_listing.is_none_or(rested) {
            self.last_listing = Some(now);
            self.list();
        }
    }

    fn list(&mut self) {
        let began = self.source.now();
        let listing = (self.source.kallsyms().map_err(Into::into))
            .and_then(|kallsyms| Listing::read(kallsyms, self.core.is_none()));
        match listing {
            Ok(listing) => {
                self.modules.adopt(&listing.loaded);
                if !self.generated.is_listed() {
                    // One that was loaded meanwhile may have taken the place of a listed name.
                    let mut programs = self.source.bpf_functions();
                    programs.retain(|program| program.loaded <= began);
                    self.generated.adopt(&listing.loaded, &programs);
                }
                self.core = self.core.take().or(listing.core);
            }
            Err(error) if !self.warned => {
                self.warned = true;
                tracing::warn!("cannot name kernel frames: {error}");
            }
            Err(_) => {}
        }
    }

    fn frame(&self, address: KernelAddress, span: &Range<Timestamp>) -> Frame {
        let unknown = || Frame::unknown(FrameKind::Kernel);
        let Some(core) = &self.core else {
            return Frame { lines: vec![Line::function("[kernel: symbols hidden]")], ..unknown() };
        };
        let found = if core.covers(address) {
            core.name(address).map(|name| (name, &self.kernel))
        } else {
            self.sole_holder(address, span)
        };
        found.map_or_else(unknown, |(name, module)| Frame {
            kind: FrameKind::Kernel,
            runtime: None,
            module: Some(Arc::clone(module)),
            address: address.0,
            lines: vec![Line::function(name)],
            named: true,
        })
    }

    /// A sample at `address` is of this function if nothing else was there during `span`.
    fn sole_holder(
        &self,
        address: KernelAddress,
        span: &Range<Timestamp>,
    ) -> Option<(String, &Arc<Module>)> {
        let mut holders =
            (self.generated.holders(address, span)).chain(self.modules.holders(address, span));
        let Holder { function, module } = holders.next()?;
        if !holders.all(|other| other.function == function && other.module == module) {
            return None;
        }
        let function = function?;
        let generator = if function.starts_with("bpf_") { &self.bpf } else { &self.kernel };
        Some((function, module.unwrap_or(generator)))
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    if let Ok(Listing { core: Some(core), .. }) = Listing::read(bytes, true) {
        [0, 0x1800, u64::MAX].into_iter().for_each(|address| _ = core.name(KernelAddress(address)));
    }
}
