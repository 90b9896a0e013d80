//! What the user is looking at, and what each key does to that.

use cairn_profile::Unit;

use super::keys::Key;
use super::ranking::{self, Calls, Grouping, Order, Query, Row, RowKey};
use super::window::Snapshot;

const MAX_SEARCH_BYTES: usize = 256;
const MAX_TRAIL: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Stay,
    Repaint,
    Suspend,
    Quit,
}

/// What receives the keys in place of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlay {
    Search,
    Help,
    Output,
}

pub enum Content {
    Ranking(Vec<Row>),
    Calls(Calls),
}

pub struct View {
    pub heading: String,
    /// A target has gone without its probes, so the figures leave out its calls.
    pub has_lost_probes: bool,
    pub unit: Unit,
    pub query: Query,
    pub shown: Snapshot,
    /// The weight of all that is shown.
    pub total: u64,
    pub content: Content,
    pub overlay: Option<Overlay>,
    /// A position among the rows or, of calls, among the callers and then the callees.
    pub cursor: usize,
    /// The first row on the screen, and how many fit there. Drawing keeps both.
    pub scroll: usize,
    pub page: usize,
    /// During a pause, the newest window.
    waiting: Option<Snapshot>,
    /// Once the cursor has left the first row, it stays on its function as ranks change.
    followed: Option<RowKey>,
    /// The functions whose calls were opened, the current one last.
    trail: Vec<RowKey>,
}

impl View {
    pub fn new(heading: String, unit: Unit, query: Query) -> Self {
        Self {
            heading,
            has_lost_probes: false,
            unit,
            query,
            shown: Snapshot::default(),
            total: 0,
            content: Content::Ranking(Vec::new()),
            overlay: None,
            cursor: 0,
            scroll: 0,
            page: 1,
            waiting: None,
            followed: None,
            trail: Vec::new(),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn update(&mut self, snapshot: Snapshot) {
        match &mut self.waiting {
            Some(waiting) => *waiting = snapshot,
            None => {
                (self.total, self.shown) = (snapshot.total(), snapshot);
                self.refresh();
            }
        }
    }

    /// Shows the ranking of the last window, whatever was open.
    pub fn conclude(&mut self, last: Snapshot) {
        self.waiting = None;
        self.trail.clear();
        self.update(last);
    }

    pub fn press(&mut self, key: Key) -> Action {
        match (self.overlay, key) {
            (_, Key::Ctrl('c')) => return Action::Quit,
            (_, Key::Ctrl('z')) => return Action::Suspend,
            (_, Key::Ctrl('l')) => return Action::Repaint,
            (Some(Overlay::Search), _) => self.edit_search(key),
            (Some(_), _) => self.overlay = None,
            (None, Key::Char('q')) => return Action::Quit,
            (None, _) => self.browse(key),
        }
        Action::Stay
    }

    fn browse(&mut self, key: Key) {
        match key {
            Key::Up | Key::Char('k') => self.go_to(self.cursor.saturating_sub(1)),
            Key::Down | Key::Char('j') => self.go_to(self.cursor + 1),
            Key::PageUp => self.go_to(self.cursor.saturating_sub(self.page)),
            Key::PageDown => self.go_to(self.cursor + self.page),
            Key::Home | Key::Char('g') => self.go_to(0),
            Key::End | Key::Char('G') => self.go_to(usize::MAX),
            Key::Enter | Key::Right | Key::Char('l') => self.open(),
            Key::Escape if self.trail.is_empty() => self.ask(|query| query.search.clear()),
            Key::Escape | Key::Left | Key::Backspace | Key::Char('h') => self.go_back(),
            Key::Char('/') => {
                self.overlay = Some(Overlay::Search);
                self.ask(|query| query.search.clear());
            }
            Key::Tab => self.ask(|query| {
                query.grouping = Grouping::ALL[(query.grouping as usize + 1) % Grouping::ALL.len()];
            }),
            Key::Char(digit @ '1'..='4') => {
                self.ask(|query| query.grouping = Grouping::ALL[digit as usize - '1' as usize]);
            }
            Key::Char('s') => self.ask(|query| {
                query.order = if query.order == Order::Own { Order::Total } else { Order::Own };
            }),
            Key::Char(' ' | 'p') => match self.waiting.take() {
                Some(newest) => self.update(newest),
                None => self.waiting = Some(self.shown.clone()),
            },
            Key::Char('?') => self.overlay = Some(Overlay::Help),
            Key::Char('o') => self.overlay = Some(Overlay::Output),
            _ => {}
        }
    }

    fn edit_search(&mut self, key: Key) {
        match key {
            Key::Char(character) if self.query.search.len() < MAX_SEARCH_BYTES => {
                self.ask(|query| query.search.push(character));
            }
            Key::Backspace => self.ask(|query| _ = query.search.pop()),
            Key::Ctrl('u') => self.ask(|query| query.search.clear()),
            Key::Enter => self.overlay = None,
            Key::Escape | Key::Up | Key::Down => {
                self.overlay = None;
                self.browse(key);
            }
            _ => {}
        }
    }

    /// Goes to the head of the ranking for a changed query.
    fn ask(&mut self, change: impl FnOnce(&mut Query)) {
        change(&mut self.query);
        self.trail.clear();
        (self.cursor, self.followed) = (0, None);
        self.refresh();
    }

    fn open(&mut self) {
        let Some(key) = self.row_keys().nth(self.cursor).cloned() else { return };
        if self.trail.len() == MAX_TRAIL {
            self.trail.remove(0);
        }
        self.trail.push(key);
        (self.cursor, self.followed) = (0, None);
        self.refresh();
    }

    fn go_back(&mut self) {
        if let Some(left) = self.trail.pop() {
            self.followed = Some(left);
            self.refresh();
        }
    }

    fn go_to(&mut self, position: usize) {
        self.cursor = position.min(self.row_keys().count().saturating_sub(1));
        let followed = self.row_keys().nth(self.cursor).filter(|_| self.cursor > 0).cloned();
        self.followed = followed;
    }

    fn refresh(&mut self) {
        self.content = match self.trail.last() {
            Some(key) => Content::Calls(ranking::calls(&self.shown, self.query.grouping, key)),
            None => Content::Ranking(ranking::rank(&self.shown, &self.query)),
        };
        // A recursive function is among both its callers and its callees.
        let found = self.row_keys().enumerate().filter(|(_, s)| Some(*s) == self.followed.as_ref());
        let nearest = found.map(|(at, _)| at).min_by_key(|at| at.abs_diff(self.cursor));
        self.cursor = nearest.unwrap_or(self.cursor).min(self.row_keys().count().saturating_sub(1));
    }

    fn row_keys(&self) -> impl Iterator<Item = &RowKey> {
        let (first, second): (_, &[Row]) = match &self.content {
            Content::Ranking(rows) => (rows, &[]),
            Content::Calls(calls) => (&calls.callers, &calls.callees),
        };
        first.iter().chain(second).map(|row| &row.key)
    }

    /// What the figures cover, most important first.
    pub fn coverage(&self) -> [String; 4] {
        [
            format!("last {:.1} s", self.shown.duration().as_secs_f64()),
            format!("{} samples", self.shown.samples()),
            format!("{} dropped", self.shown.dropped()),
            format!("total {}", self.unit.show(self.total)),
        ]
    }

    pub fn share(&self, weight: u64) -> f64 {
        weight as f64 / self.total.max(1) as f64
    }
}
