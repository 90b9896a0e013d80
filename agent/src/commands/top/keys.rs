//! From a terminal's bytes to keys. crossterm's reader would spin once the terminal has hung up.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// With a letter in lower case.
    Ctrl(char),
    Enter,
    Escape,
    Backspace,
    Tab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
}

/// Passes over the sequences that it does not know.
pub fn parse(bytes: &[u8]) -> Vec<Key> {
    let text = String::from_utf8_lossy(bytes);
    let mut characters = text.chars().peekable();
    let mut keys = Vec::new();
    while let Some(character) = characters.next() {
        keys.extend(match character {
            '\x1b' if characters.next_if(|next| matches!(next, '[' | 'O')).is_some() => {
                let mut parameters = String::new();
                while let Some(next) = characters.next_if(|next| (' '..='?').contains(next)) {
                    parameters.push(next);
                }
                characters.next().and_then(|last| sequence(&parameters, last))
            }
            '\x1b' => Some(Key::Escape),
            '\r' | '\n' => Some(Key::Enter),
            '\t' => Some(Key::Tab),
            '\x7f' | '\x08' => Some(Key::Backspace),
            '\x01'..='\x1a' => Some(Key::Ctrl((character as u8 - 1 + b'a').into())),
            _ => (!character.is_control()).then_some(Key::Char(character)),
        });
    }
    keys
}

fn sequence(parameters: &str, last: char) -> Option<Key> {
    Some(match (parameters, last) {
        (_, 'A') => Key::Up,
        (_, 'B') => Key::Down,
        (_, 'C') => Key::Right,
        (_, 'D') => Key::Left,
        (_, 'H') | ("1" | "7", '~') => Key::Home,
        (_, 'F') | ("4" | "8", '~') => Key::End,
        ("5", '~') => Key::PageUp,
        ("6", '~') => Key::PageDown,
        _ => return None,
    })
}
