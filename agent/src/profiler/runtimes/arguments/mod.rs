//! Finds in an interpreter's command line what it was told to run.

/// The options of one interpreter that matter for that.
pub struct Options {
    /// How its program's file is called, without a version.
    pub program: &'static str,
    /// Those whose value is the next argument.
    pub with_value: &'static [&'static str],
    /// Those whose value is what runs, such as a module.
    pub naming: &'static [&'static str],
    /// Those whose value is code, which may hold secrets and is never shown.
    pub with_code: &'static [&'static str],
}

impl Options {
    /// A path is cut to its file's name.
    pub fn script(&self, arguments: &[&str]) -> Option<String> {
        let mut arguments = arguments.iter().copied();
        let script = loop {
            let argument = arguments.next()?;
            // Several letters may share one dash.
            let is_cluster = argument.starts_with('-') && !argument.starts_with("--");
            let letters = argument.bytes().skip(1).take_while(u8::is_ascii_alphabetic);
            let has_letter = |option: &&str| {
                is_cluster
                    && option.len() == 2
                    && letters.clone().any(|it| option.as_bytes()[1] == it)
            };
            match argument {
                _ if self.naming.contains(&argument) => break arguments.next()?,
                _ if self.with_value.contains(&argument) => _ = arguments.next(),
                _ if argument == "-"
                    || self
                        .with_code
                        .iter()
                        .any(|it| argument.starts_with(it) || has_letter(it)) =>
                {
                    return None;
                }
                _ if !argument.starts_with(['-', '@']) => break argument,
                _ => {}
            }
        };
        script.rsplit('/').find(|part| !part.is_empty()).map(str::to_owned)
    }
}

#[cfg(test)]
mod tests;
