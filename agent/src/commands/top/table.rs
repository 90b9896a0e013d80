//! The rows on the screen. Columns give way, least useful first, as the terminal narrows.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::ranking::{Grouping, Order, Row};
use super::view::{Content, View};

const SHARE_WIDTH: usize = 7;
const AMOUNT_WIDTH: usize = 11;
const GAP: &str = "  ";
const KERNEL: Color = Color::Magenta;

/// The widths of the columns. Those of zero are left out.
pub struct Table<'a> {
    view: &'a View,
    order: Order,
    /// The weight that fills a bar.
    full: u64,
    both_shares: bool,
    amount: usize,
    bar: usize,
    group: usize,
    function: usize,
    file: usize,
}

impl<'a> Table<'a> {
    /// `rows` are in `order`.
    pub fn new(view: &'a View, order: Order, width: usize, rows: &[Row]) -> Self {
        let (full, shows_groups) = match &view.content {
            Content::Ranking(_) => (rows.first().map_or(0, |row| row.weight(order)), width >= 32),
            Content::Calls(calls) => (calls.centre.total, false),
        };
        let groups = rows.iter().filter_map(|row| row.key.group.as_ref().filter(|_| shows_groups));
        let group = groups.map(|group| group.len().max(view.query.grouping.name().len()));
        let group = group.max().unwrap_or(0).min(width / 4);
        let from = |least: usize, column: usize| if width - group >= least { column } else { 0 };
        let (amount, bar) = (from(90, AMOUNT_WIDTH), from(60, 10).max(from(130, 20)));
        let (file, both_shares) = (from(76, (width / 6).min(28)), width >= 36);
        let gapped = [bar, group, file].into_iter().filter(|&column| column > 0);
        let others = gapped.map(|column| column + GAP.len()).sum::<usize>() + amount;
        let shares = SHARE_WIDTH * (1 + usize::from(both_shares));
        let function = width.saturating_sub(shares + others + GAP.len());
        Self { view, order, full, both_shares, amount, bar, group, function, file }
    }

    pub fn head(&self, title: &str) -> Line<'static> {
        let mark = |order, name| if order == self.order { format!("▾{name}") } else { name };
        let (own, total) = (mark(Order::Own, "SELF".into()), mark(Order::Total, "TOTAL".into()));
        let group = match self.view.query.grouping {
            Grouping::Node => String::new(),
            grouping => grouping.name().to_uppercase(),
        };
        let texts = [group.as_str(), title, "FILE"].map(Span::raw);
        self.line([own.into(), total.into()], "AMOUNT".into(), Vec::new(), texts)
            .bold()
            .underlined()
    }

    pub fn row(&self, row: &Row, is_selected: bool) -> Line<'static> {
        let (own, total) = (self.view.share(row.own), self.view.share(row.total));
        let share = |share: f64| match share {
            0.0 => "·".dim(),
            0.2.. => format!("{:.1}%", 100.0 * share).red().bold(),
            0.05.. => format!("{:.1}%", 100.0 * share).yellow(),
            _ => format!("{:.1}%", 100.0 * share).into(),
        };
        let cells = |weight: u64| {
            let filled = weight as f64 / self.full.max(1) as f64 * self.bar as f64;
            (filled.ceil() as usize).min(self.bar)
        };
        let callees = cells(row.weight(self.order)).saturating_sub(cells(row.own));
        let bar = vec!["━".repeat(cells(row.own)).red(), "─".repeat(callees).cyan()];
        let amount = self.view.unit.show(row.weight(self.order));
        let function = &row.key.function;
        let colour = if function.file == "[kernel]" { KERNEL } else { Color::Reset };
        let texts = [
            row.key.group.as_deref().unwrap_or_default().cyan(),
            function.name.as_str().fg(colour),
            function.file.as_str().dim(),
        ];
        let mut line = self.line([share(own), share(total)], amount.dim(), bar, texts);
        if is_selected {
            line.spans.iter_mut().for_each(|span| span.style = Style::new().reversed());
        }
        line
    }

    fn line(
        &self,
        [own, total]: [Span<'static>; 2],
        amount: Span<'static>,
        bar: Vec<Span<'static>>,
        [group, function, file]: [Span<'_>; 3],
    ) -> Line<'static> {
        let right =
            |span: Span, width| Span::styled(format!("{:>width$}", span.content), span.style);
        let mut spans = Vec::new();
        for (order, share) in [(Order::Own, own), (Order::Total, total)] {
            if self.both_shares || order == self.order {
                spans.push(right(share, SHARE_WIDTH));
            }
        }
        spans.extend((self.amount > 0).then(|| right(amount, self.amount)));
        if self.bar > 0 {
            let rest = self.bar.saturating_sub(bar.iter().map(Span::width).sum());
            spans.extend([GAP.into()].into_iter().chain(bar).chain([" ".repeat(rest).into()]));
        }
        for (span, width) in [(group, self.group), (function, self.function), (file, self.file)] {
            if width > 0 {
                spans.extend([GAP.into(), Span::styled(fit(&span.content, width), span.style)]);
            }
        }
        spans.into()
    }
}

/// Pads text to a width in cells, or takes out its middle: both ends of a long name tell it apart.
fn fit(text: &str, width: usize) -> String {
    let cells = |text: &str| Span::raw(text).width();
    let fitting = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fits = |character: &char| {
            let left = room.checked_sub(cells(character.encode_utf8(&mut [0; 4])));
            left.inspect(|&left| room = left).is_some()
        };
        characters.take_while(fits).map(char::len_utf8).sum()
    };
    let text = if fitting(&mut text.chars(), width) == text.len() {
        text.to_owned()
    } else {
        let (head, tail) = (width / 2, width.saturating_sub(width / 2 + 1));
        let (head, tail) =
            (fitting(&mut text.chars(), head), fitting(&mut text.chars().rev(), tail));
        format!("{}…{}", &text[..head], &text[text.len() - tail..])
    };
    let padding = " ".repeat(width.saturating_sub(cells(&text)));
    text + &padding
}
