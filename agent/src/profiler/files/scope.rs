//! Opens a file in a parser together with the debug files that its tenant may use.

use cairn_worker::protocol::Key;

use super::File;
use super::content::Feature;
use super::debug_files::{self, Search};
use super::pins::Scope;
use super::reader::{Fault, Reader};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Unwind rules serve every tenant that runs the file.
    Rows,
    Names,
}

impl Reader {
    /// Runs `work` with the file and its debug file open in the parser. If the debug file fails,
    /// `work` runs without it.
    pub fn with<T>(
        &mut self,
        file: &File,
        purpose: Purpose,
        mut work: impl FnMut(&mut Self, Key) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let was_used = self.has_parser();
        let (pin, scope) = (&*file.0, self.scope(file)?);
        let key = if purpose == Purpose::Names { scope.key } else { Key(file.id().0) };
        let result = self.with_file(file, key, was_used, |reader, key| {
            if reader.needs_debug_files(key) && pin.content.has(Feature::DebugFile) {
                let attached = Search { reader, pin, key }.attach();
                attached.map_err(|failure| (Feature::DebugFile, failure))?;
            }
            work(reader, key)
        });
        match result {
            Err((Feature::DebugFile, _)) => self.with_file(file, key, self.has_parser(), work),
            result => result,
        }
    }

    /// Takes hold of the debug files that the workload supplies. Failures are charged to the file.
    pub fn secure_debug_files(&mut self, file: &File) {
        if self.scope(file).is_ok_and(|scope| scope.supplied.is_some()) {
            let _ = self.with(file, Purpose::Names, |_, _| Ok(()));
        }
    }

    fn scope<'a>(&mut self, file: &'a File) -> Result<&'a Scope, Fault> {
        let File(pin) = file;
        if let Some(scope) = pin.scope.get() {
            return Ok(scope);
        }
        if pin.content.summary().is_none() {
            self.with_file(file, Key(file.id().0), self.has_parser(), |_, _| Ok(()))?;
        }
        let summary = pin.content.summary().filter(|_| pin.content.has(Feature::DebugFile));
        let supplied = summary.map_or(Ok(None), |summary| {
            debug_files::find_supplied(&self.shared, &mut self.opener, pin, summary)
        });
        let supplied = supplied.inspect_err(|&it| self.charge(file, (Feature::DebugFile, it)));
        Ok(self.shared.pins.set_scope(pin, supplied.unwrap_or(None)))
    }
}
