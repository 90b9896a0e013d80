//! Rewrites a pattern of Go's `regexp` as one that means the same to the `regex` crate.

const MAX_COUNT: u32 = 1000;

/// `None` if Go would refuse it. The `regex` crate is left to find unmatched brackets.
pub fn translate(pattern: &str) -> Option<String> {
    let (mut rest, mut translation, mut is_repeated) = (Rest(pattern), String::new(), false);
    // Where the last item ends. A repetition after flags such as `(?i)` is of the item before them.
    let mut item_end = 0;
    while !rest.0.is_empty() {
        let repetition = rest.repetition()?;
        if std::mem::replace(&mut is_repeated, !repetition.is_empty()) && is_repeated {
            return None;
        }
        if is_repeated {
            translation.insert_str(item_end, repetition);
            item_end += repetition.len();
        } else {
            let item = rest.item()?;
            translation += &item;
            if !(item.starts_with("(?") && item.ends_with(')') && !item.contains(':')) {
                item_end = translation.len();
            }
        }
    }
    Some(translation)
}

/// What has yet to be read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn take(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.0.chars().next().inspect(|first| self.0 = &self.0[first.len_utf8()..])
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.0.split_once(end)?;
        self.0 = after;
        Some(before)
    }

    /// Such as `*?` or `{2,3}`. Empty if none comes next: a brace that starts no count is a literal.
    fn repetition(&mut self) -> Option<&'a str> {
        let start = self.0;
        if let Some((bounds, rest)) = start.strip_prefix('{').and_then(|it| it.split_once('}'))
            && let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""))
            && let Some(least) = count(least)
            && let Some(most) = if most.is_empty() { Some(least) } else { count(most) }
        {
            (least <= most && most <= MAX_COUNT).then(|| self.0 = rest)?;
        } else if !["*", "+", "?"].iter().any(|operator| self.take(operator)) {
            return Some("");
        }
        self.take("?");
        Some(&start[..start.len() - self.0.len()])
    }

    fn item(&mut self) -> Option<String> {
        for (go, own) in
            [(r"\A", r"\A"), (r"\z", r"\z"), (r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)")]
        {
            if self.take(go) {
                return Some(own.to_owned());
            }
        }
        if self.take(r"\Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.0));
            Some(quoted.chars().map(literal).collect())
        } else if self.take("(?P<") || self.take("(?<") {
            self.until(">").filter(|name| is_word(name)).map(|name| format!("(?P<{name}>"))
        } else if self.take("(?") {
            self.flags()
        } else if self.take("[") {
            self.class()
        } else if self.0.starts_with(['(', ')', '|', '^', '$', '.']) {
            self.next().map(String::from)
        } else if self.is_at_named_class() {
            self.named_class()
        } else {
            self.character().map(literal)
        }
    }

    /// Go allows a flag to be given twice, and a group with no flag at all.
    fn flags(&mut self) -> Option<String> {
        let (flags, rest) = self.0.split_at(self.0.find([':', ')'])?);
        let (on, off) = flags.split_once('-').unwrap_or((flags, ""));
        if flags.ends_with('-') || !on.chars().chain(off.chars()).all(|it| "imsU".contains(it)) {
            return None;
        }
        let on =
            String::from_iter("imsU".chars().filter(|&it| on.contains(it) && !off.contains(it)));
        let off = String::from_iter("imsU".chars().filter(|&it| off.contains(it)));
        let flags = if off.is_empty() { on } else { format!("{on}-{off}") };
        self.0 = rest;
        let end = self.next()?;
        Some(if end == ')' && flags.is_empty() { flags } else { format!("(?{flags}{end}") })
    }

    /// In Go, classes do not nest, and have no operators such as `&&`.
    fn class(&mut self) -> Option<String> {
        let (start, mut members) = (if self.take("^") { "[^" } else { "[" }, String::new());
        while members.is_empty() || !self.take("]") {
            if self.0.strip_prefix("[:").is_some_and(|rest| rest.contains(":]")) {
                let name = self.take("[:").then(|| self.until(":]"))??;
                is_posix_class(name.strip_prefix('^').unwrap_or(name)).then_some(())?;
                members += &format!("[:{name}:]");
            } else if self.is_at_named_class() {
                members += &self.named_class()?;
            } else {
                members += &literal(self.character()?);
                if !self.0.starts_with("-]") && self.take("-") {
                    members += &format!("-{}", literal(self.character()?));
                }
            }
        }
        Some(format!("{start}{members}]"))
    }

    fn is_at_named_class(&self) -> bool {
        let letters = ['d', 'D', 's', 'S', 'w', 'W', 'p', 'P'];
        self.0.strip_prefix('\\').is_some_and(|rest| rest.starts_with(letters))
    }

    /// `\d`, `\s` and `\w` have only ASCII.
    fn named_class(&mut self) -> Option<String> {
        self.take("\\");
        let letter = self.next()?;
        let mut is_negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            'd' => "0-9".to_owned(),
            's' => r"\t\n\f\r\x20".to_owned(),
            'w' => "0-9A-Za-z_".to_owned(),
            _ if self.take("{") => {
                is_negated ^= self.take("^");
                format!(r"\p{{{}}}", self.until("}").filter(|name| is_word(name))?)
            }
            _ => format!(r"\p{}", self.next().filter(char::is_ascii_alphabetic)?),
        };
        Some(format!("[{}{members}]", if is_negated { "^" } else { "" }))
    }

    fn character(&mut self) -> Option<char> {
        if !self.take("\\") {
            return self.next();
        }
        let octal = self.0.bytes().take(3).take_while(|it| (b'0'..=b'7').contains(it)).count();
        // One digit alone would be a back-reference.
        let (digits, radix) = if octal > 1 || self.0.starts_with('0') {
            (self.bytes(octal)?, 8)
        } else if self.take("x{") {
            (self.until("}")?, 16)
        } else if self.take("x") {
            (self.bytes(2)?, 16)
        } else {
            return match self.next()? {
                'a' => Some('\x07'),
                'f' => Some('\x0c'),
                'n' => Some('\n'),
                'r' => Some('\r'),
                't' => Some('\t'),
                'v' => Some('\x0b'),
                other => Some(other).filter(|it| it.is_ascii() && !it.is_ascii_alphanumeric()),
            };
        };
        char::from_u32(u32::from_str_radix(digits, radix).ok().filter(|_| is_word(digits))?)
    }

    fn bytes(&mut self, count: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }
}

fn literal(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

fn count(digits: &str) -> Option<u32> {
    let is_number = !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit());
    (is_number && (digits == "0" || !digits.starts_with('0')))
        .then(|| digits.parse().unwrap_or(u32::MAX))
}

fn is_word(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
}

fn is_posix_class(name: &str) -> bool {
    let names =
        "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
    names.split(' ').any(|known| known == name)
}
