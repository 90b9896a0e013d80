//! The qualified name in a C++ symbol that the demangler refuses.
//!
//! What it does not know is nearly always in a template's arguments or in the parameters, as C++20's
//! constraints are. This reader follows the Itanium ABI's grammar only to find where those end. So
//! `_ZN3BoxIlE4takeITkSt8integraliEEvT_` becomes `Box<long>::take<…>`.

const MAX_DEPTH: usize = 96;

/// Operators with one operand. `?:` has three, and the rest have two.
const UNARY: [&str; 19] = [
    "ps", "ng", "ad", "de", "co", "nt", "pp", "mm", "sz", "az", "te", "nx", "sp", "tw", "dl", "da",
    "aw", "sZ", "gs",
];

/// Demangles a whole symbol.
type Demangle = fn(&str) -> Option<String>;

/// `demangle` is given the fragments that refer to nothing outside themselves.
pub fn qualified_name(symbol: &str, demangle: Demangle) -> Option<String> {
    let mut reader = Reader { rest: symbol.strip_prefix("_Z")?, depth: 0, demangle };
    let mut prefix = "";
    if reader.eat("Th") || reader.eat("Tv") {
        reader.rest =
            reader.rest.trim_start_matches(|c: char| c.is_ascii_digit() || "n_".contains(c));
        prefix = "thunk to ";
    }
    let mut parts = Vec::new();
    reader.name(&mut parts, true)?;
    (!parts.is_empty()).then(|| format!("{prefix}{}", parts.join("::")))
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    demangle: Demangle,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.eat(prefix))
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn through(&mut self, last: char) -> Option<()> {
        self.take(self.rest.find(last)? + 1).map(drop)
    }

    fn is_at_digit(&self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
    }

    fn number(&mut self) -> Option<usize> {
        self.take(self.rest.bytes().take_while(u8::is_ascii_digit).count())?.parse().ok()
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let length = self.number()?;
        self.take(length).filter(|name| !name.is_empty())
    }

    /// Every loop and every recursion of the grammar passes through here.
    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let before = self.rest.len();
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        read(self).filter(|()| self.rest.len() < before)?;
        self.depth -= 1;
        Some(())
    }

    fn until_end(&mut self, mut read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while !self.eat("E") {
            self.nested(&mut read)?;
        }
        Some(())
    }

    /// Adds each level of a name to `parts`. Only a name that `is_shown` needs its arguments.
    fn name(&mut self, parts: &mut Vec<String>, is_shown: bool) -> Option<()> {
        self.nested(|this| {
            if this.eat("N") {
                while this.eat_any(&["r", "V", "K", "R", "O", "H"]) {}
                this.until_end(|this| this.level(parts, is_shown))
            } else if this.eat("Z") {
                this.name(parts, is_shown)?;
                this.until_end(Self::argument)?;
                if this.rest.starts_with('d')
                    && this.rest[1..].starts_with(|c: char| c == '_' || c.is_ascii_digit())
                {
                    this.through('_')?;
                }
                this.name(parts, is_shown)?;
                if this.eat("__") {
                    this.through('_')?;
                } else if this.rest.starts_with('_')
                    && this.rest[1..].starts_with(|c: char| c.is_ascii_digit())
                {
                    this.take(2)?;
                }
                Some(())
            } else {
                if this.eat("St") {
                    parts.push("std".to_owned());
                }
                this.level(parts, is_shown)
            }
        })
    }

    fn level(&mut self, parts: &mut Vec<String>, is_shown: bool) -> Option<()> {
        self.eat_any(&["L", "F", "M"]);
        while self.eat_any(&["WP", "W"]) {
            self.identifier()?;
        }
        let start = self.rest;
        let class = || parts.last()?.split('<').next()?.rsplit("::").next();
        let mut part = if self.is_at_digit() {
            let name = self.identifier()?;
            (if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name }).to_owned()
        } else if self.eat("Ul") {
            self.until_end(Self::argument)?;
            let number = self.number().map_or(1, |number| number.saturating_add(2));
            self.through('_').map(|()| format!("{{lambda#{number}}}"))?
        } else if self.eat("Ut") {
            self.through('_').map(|()| "{unnamed type}".to_owned())?
        } else if self.eat("St") {
            "std".to_owned()
        } else if self.eat_any(&["Sa", "Sb", "Ss", "Si", "So", "Sd"]) {
            (self.demangle)(&format!("_ZN{}1xE", &start[..2]))?.strip_suffix("::x")?.to_owned()
        } else if self.eat_any(&["S", "T"]) {
            self.through('_').map(|()| "…".to_owned())?
        } else if self.eat_any(&["Dt", "DT"]) {
            self.until_end(Self::expression).map(|()| "…".to_owned())?
        } else if self.eat_any(&["CI1", "CI2"]) {
            self.kind().and_then(|()| class())?.to_owned()
        } else if self.eat("C") {
            self.take(1).and_then(|_| class())?.to_owned()
        } else if self.eat("D") {
            format!("~{}", self.take(1).and_then(|_| class())?)
        } else if self.eat("cv") {
            self.kind().map(|()| "operator …".to_owned())?
        } else if self.eat("li") {
            format!("operator\"\"{}", self.identifier()?)
        } else if self.eat("aw") {
            "operator co_await".to_owned()
        } else {
            (self.demangle)(&format!("_Z{}v", self.take(2)?))?.strip_suffix("()")?.to_owned()
        };
        while self.eat("B") {
            self.identifier()?;
        }
        let start = self.rest;
        if self.arguments()? && is_shown {
            // A substitution would be misread without what comes before it.
            let text = &start[..start.len() - self.rest.len()];
            let refers = |(at, _)| !text[at + 1..].starts_with(|c: char| c.is_ascii_lowercase());
            let shown = (!text.match_indices('S').any(refers))
                .then(|| (self.demangle)(&format!("_Z1x{text}")));
            part += shown.flatten().as_ref().and_then(|it| it.strip_prefix('x')).unwrap_or("<…>");
        }
        parts.push(part);
        Some(())
    }

    /// Whether there were any.
    fn arguments(&mut self) -> Option<bool> {
        if self.eat("I") { self.until_end(Self::argument).map(|()| true) } else { Some(false) }
    }

    /// A template's argument, a declaration of its parameter, a function's parameter, or a constraint.
    fn argument(&mut self) -> Option<()> {
        if self.eat("X") {
            self.until_end(Self::expression)
        } else if self.eat_any(&["J", "Tt"]) {
            self.until_end(Self::argument)
        } else if self.eat("Q") || self.rest.starts_with('L') {
            self.expression()
        } else if self.eat("Tk") {
            self.name(&mut Vec::new(), false)
        } else if self.eat_any(&["Ty", "Tp", "Tn"]) {
            Some(())
        } else {
            self.kind()
        }
    }

    /// A type.
    fn kind(&mut self) -> Option<()> {
        self.nested(|this| {
            if this.eat_any(&[
                "P", "R", "O", "K", "V", "r", "C", "G", "Dp", "Do", "Dx", "Ts", "Tu", "Te",
            ]) {
                this.kind()
            } else if this.eat("F") {
                this.eat("Y");
                this.until_end(|this| {
                    match this.rest.starts_with("RE") || this.rest.starts_with("OE") {
                        true => this.take(1).map(drop),
                        false => this.kind(),
                    }
                })
            } else if this.eat("DO") {
                this.until_end(Self::expression).and_then(|()| this.kind())
            } else if this.eat_any(&["A", "Dv"]) {
                if !this.is_at_digit() && !this.rest.starts_with('_') {
                    this.expression()?;
                }
                this.through('_').and_then(|()| this.kind())
            } else if this.eat("M") {
                this.kind().and_then(|()| this.kind())
            } else if this.eat_any(&["Dt", "DT"]) {
                this.until_end(Self::expression)
            } else if this.eat_any(&["DF", "DB", "DU"]) {
                this.number().and_then(|_| this.take(1)).map(drop)
            } else if this.eat_any(&["Dk", "DK", "u"]) {
                this.name(&mut Vec::new(), false)
            } else if this.eat("D") || this.rest.starts_with(|c: char| c.is_ascii_lowercase()) {
                this.take(1).map(drop)
            } else if this.eat("TL") {
                this.through('_')
                    .and_then(|()| this.through('_'))
                    .and_then(|()| this.arguments())
                    .map(drop)
            } else {
                this.name(&mut Vec::new(), false)
            }
        })
    }

    fn expression(&mut self) -> Option<()> {
        self.nested(|this| {
            let level = |this: &mut Self| this.level(&mut Vec::new(), false);
            if this.eat_any(&["L_Z", "LZ"]) {
                this.name(&mut Vec::new(), false).and_then(|()| this.until_end(Self::argument))
            } else if this.eat("L") {
                this.kind().and_then(|()| this.through('E'))
            } else if this.rest.starts_with('T') {
                this.kind()
            } else if this.eat("fpT") {
                Some(())
            } else if this.eat("fp")
                || this
                    .rest
                    .strip_prefix("fL")
                    .is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
            {
                this.through('_')
            } else if this.eat_any(&["fl", "fr"]) {
                this.take(2).and_then(|_| this.expression())
            } else if this.eat_any(&["fL", "fR"]) {
                this.take(2).and_then(|_| this.expression()).and_then(|()| this.expression())
            } else if this.eat("sr") {
                if this.is_at_digit() { this.until_end(level) } else { this.kind() }?;
                this.expression()
            } else if this.is_at_digit() || this.eat("on") {
                level(this)
            } else if this.eat_any(&["st", "at", "ti", "dn"]) {
                this.kind()
            } else if this.eat_any(&["sc", "dc", "cc", "rc"]) {
                this.kind().and_then(|()| this.expression())
            } else if this.eat("cv") {
                this.kind()?;
                if this.eat("_") { this.until_end(Self::expression) } else { this.expression() }
            } else if this.eat("tl") {
                this.kind().and_then(|()| this.until_end(Self::expression))
            } else if this.eat_any(&["cl", "il"]) {
                this.until_end(Self::expression)
            } else if this.eat("sP") {
                this.until_end(Self::argument)
            } else if this.eat("u") {
                this.identifier().and_then(|_| this.until_end(Self::argument))
            } else if this.eat_any(&["nw", "na"]) {
                this.new_expression()
            } else if this.eat("rQ") {
                while !this.eat("_") {
                    this.kind()?;
                }
                this.until_end(Self::requirement)
            } else if this.eat("rq") {
                this.until_end(Self::requirement)
            } else if this.eat_any(&["pp_", "mm_"]) || this.eat_any(&UNARY) {
                this.expression()
            } else {
                let operands = if this.take(2)? == "qu" { 3 } else { 2 };
                (0..operands).try_for_each(|_| this.expression())
            }
        })
    }

    fn new_expression(&mut self) -> Option<()> {
        while !self.eat("_") {
            self.expression()?;
        }
        self.kind()?;
        self.eat_any(&["pi", "il"]);
        self.until_end(Self::expression)
    }

    fn requirement(&mut self) -> Option<()> {
        if self.eat("T") {
            return self.kind();
        }
        self.take(1).and_then(|_| self.expression())?;
        self.eat("N");
        if self.eat("R") { self.name(&mut Vec::new(), false) } else { Some(()) }
    }
}
