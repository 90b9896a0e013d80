//! Parses a filter: comparisons of a field with a value, joined by `&&`, `||`, `!` and parentheses.

const MAX_BYTES: usize = 1024;

/// The longer ones first.
const OPERATORS: [&str; 8] = ["==", "!=", "<=", ">=", "<", ">", "&", "~"];

pub enum Expression<'a> {
    Compare(Comparison<'a>),
    Not(Box<Self>),
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
}

pub struct Comparison<'a> {
    pub field: &'a str,
    pub operator: &'static str,
    pub value: &'a str,
}

impl Expression<'_> {
    pub fn comparisons(&self) -> u32 {
        match self {
            Self::Compare(_) => 1,
            Self::Not(inner) => inner.comparisons(),
            Self::And(left, right) | Self::Or(left, right) => {
                left.comparisons() + right.comparisons()
            }
        }
    }
}

pub fn parse(text: &str) -> Result<Expression<'_>, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it has over {MAX_BYTES} bytes"));
    }
    let mut parser = Parser(text);
    let expression = parser.either()?;
    if parser.0.trim().is_empty() { Ok(expression) } else { Err(parser.expected("&& or ||")) }
}

/// Holds the text that is left.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn either(&mut self) -> Result<Expression<'a>, String> {
        let left = self.both()?;
        Ok(if self.take("||") { Expression::Or(left.into(), self.either()?.into()) } else { left })
    }

    fn both(&mut self) -> Result<Expression<'a>, String> {
        let left = self.term()?;
        Ok(if self.take("&&") { Expression::And(left.into(), self.both()?.into()) } else { left })
    }

    fn term(&mut self) -> Result<Expression<'a>, String> {
        if self.take("!") {
            return Ok(Expression::Not(self.term()?.into()));
        }
        if self.take("(") {
            let inner = self.either()?;
            return if self.take(")") { Ok(inner) } else { Err(self.expected(")")) };
        }
        let field = self.word(|c| c.is_ascii_alphanumeric() || c == '_', "a field's name")?;
        let operator = OPERATORS.into_iter().find(|operator| self.take(operator));
        let operator = operator.ok_or_else(|| self.expected("==, !=, <, <=, >, >=, & or ~"))?;
        let value = match ["\"", "'"].into_iter().find(|quote| self.take(quote)) {
            Some(quote) => {
                let (value, rest) = self.0.split_once(quote).ok_or("a quote is not closed")?;
                self.0 = rest;
                value
            }
            None => self.word(|c| !c.is_whitespace() && !"()&|=".contains(c), "a value")?,
        };
        Ok(Expression::Compare(Comparison { field, operator, value }))
    }

    fn word(&mut self, is_part: impl Fn(char) -> bool, what: &str) -> Result<&'a str, String> {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
        self.0 = rest;
        if word.is_empty() { Err(self.expected(what)) } else { Ok(word) }
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.0.trim() {
            "" => format!("expected {what} at its end"),
            rest => format!("expected {what} before {rest:?}"),
        }
    }
}
