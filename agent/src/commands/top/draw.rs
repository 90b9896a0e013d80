//! Lays a view out on a screen of any size.

use cairn_profile::text::printable;
use ratatui::buffer::Buffer;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::ranking::{Calls, Grouping, Order, Row};
use super::table::Table;
use super::transcript::Transcript;
use super::view::{Content, Overlay, View};

const HELP: [(&str, &str); 11] = [
    ("↑ ↓ j k", "move; also PgUp, PgDn, g, G"),
    ("enter →", "callers and callees"),
    ("esc ←", "back, or clear the search"),
    ("/", "search names and files"),
    ("tab 1-4", "by node, container, process, thread"),
    ("s", "sort by self or total"),
    ("space", "pause the view"),
    ("o", "command's output and the log"),
    ("q", "quit, and end the command"),
    ("self ━", "spent in the function itself"),
    ("total ─", "with all that it calls"),
];
/// The most lines for the name of an opened function.
const NAME_LINES: usize = 3;

type Lines = Vec<Line<'static>>;

pub fn draw(view: &mut View, transcript: &Transcript, screen: &mut Buffer) {
    let (width, height) = (usize::from(screen.area.width), usize::from(screen.area.height));
    let mut lines = Lines::new();
    lines.extend((height >= 4).then(|| title(view, width)));
    lines.extend((height >= 10).then(|| tabs(view, width)));
    let foot = (height >= 5 || view.overlay == Some(Overlay::Search))
        .then(|| foot(view, transcript, width));
    let room = height.saturating_sub(lines.len() + usize::from(foot.is_some()));

    view.page = room.saturating_sub(1).max(1);
    if let Content::Ranking(rows) = &view.content {
        let first = view.scroll.min(rows.len().saturating_sub(view.page)).min(view.cursor);
        view.scroll = first.max((view.cursor + 1).saturating_sub(view.page));
    }
    let mut body = match (view.overlay, &view.content) {
        (Some(Overlay::Help), _) => HELP.map(help).into(),
        (Some(Overlay::Output), _) => output(transcript, room),
        (_, Content::Ranking(rows)) => ranking(view, rows, width),
        (_, Content::Calls(found)) => calls(view, found, width, room),
    };
    body.resize(room, Line::default());
    for (line, y) in lines.iter().chain(&body).chain(&foot).zip(0..screen.area.height) {
        screen.set_line(0, y, line, screen.area.width);
    }
}

/// As many of `parts` as fit, in their order.
fn fitted(parts: impl IntoIterator<Item = Vec<Span<'static>>>, width: usize) -> Line<'static> {
    let mut line = Line::default();
    for part in parts {
        if line.spans.is_empty()
            || line.width() + part.iter().map(Span::width).sum::<usize>() <= width
        {
            line.spans.extend(part);
        }
    }
    line
}

fn title(view: &View, width: usize) -> Line<'static> {
    let [last, samples, dropped, total] = view.coverage();
    let fact = |text: Span<'static>| vec![" · ".dim(), text];
    let mut parts = Vec::new();
    parts.extend(view.is_paused().then(|| vec![" PAUSED ".yellow().bold().reversed()]));
    parts.extend((view.shown.dropped() > 0).then(|| vec![format!(" {dropped} ").red().reversed()]));
    parts.extend(view.has_lost_probes.then(|| vec![" PROBES OUT ".red().reversed()]));
    let mut heading = parts.concat();
    heading.push(format!(" {}", view.heading).bold());
    let facts = [last, samples, total].map(|text| fact(text.into()));
    fitted([heading].into_iter().chain(facts), width)
}

fn tabs(view: &View, width: usize) -> Line<'static> {
    let tabs = Grouping::ALL.into_iter().zip(1..).map(|(grouping, key)| {
        let tab = format!(" {key} {} ", grouping.name());
        vec![if grouping == view.query.grouping { tab.cyan().bold().reversed() } else { tab.dim() }]
    });
    let position = match &view.content {
        Content::Ranking(rows) if !rows.is_empty() => {
            vec![format!("  {} of {}", view.cursor + 1, rows.len()).dim()]
        }
        _ => Vec::new(),
    };
    fitted(tabs.chain([position]), width)
}

fn foot(view: &View, transcript: &Transcript, width: usize) -> Line<'static> {
    let search = format!(" /{}", printable(&view.query.search)).yellow().bold();
    let pause = ("space", if view.is_paused() { "resume" } else { "pause" });
    let (lead, mut hints) = match (view.overlay, &view.content) {
        (Some(Overlay::Search), _) => {
            (vec![search, " ".reversed(), " ".into()], vec![("enter", "keep"), ("esc", "clear")])
        }
        (Some(_), _) => (Vec::new(), vec![("any key", "back")]),
        (None, Content::Calls(_)) => {
            (Vec::new(), vec![("esc", "back"), ("enter", "follow"), pause])
        }
        (None, _) if !view.query.search.is_empty() => {
            (vec![search, " ".into()], vec![("esc", "clear"), ("enter", "calls"), pause])
        }
        (None, _) => {
            let hints =
                [("enter", "calls"), ("/", "search"), pause, ("tab", "group"), ("s", "sort")];
            (Vec::new(), hints.into())
        }
    };
    if view.overlay.is_none() {
        let output = (!transcript.is_empty()).then_some(("o", "output"));
        hints.splice(..0, [("q", "quit"), ("?", "help")].into_iter().chain(output));
    }
    let hints = hints.into_iter();
    let hints = hints.map(|(key, verb)| vec![format!(" {key}").bold(), format!(" {verb} ").dim()]);
    fitted([lead].into_iter().chain(hints), width)
}

fn help((keys, meaning): (&str, &'static str)) -> Line<'static> {
    vec![format!(" {keys:<10}").cyan().bold(), meaning.into()].into()
}

fn output(transcript: &Transcript, room: usize) -> Lines {
    let lines = transcript.lines();
    if lines.is_empty() {
        return vec![" Nothing has been written.".dim().into()];
    }
    let hidden = lines.len().saturating_sub(room);
    lines.into_iter().skip(hidden).map(Line::from).collect()
}

fn ranking(view: &View, rows: &[Row], width: usize) -> Lines {
    let table = Table::new(view, view.query.order, width, rows);
    let mut lines = vec![table.head("FUNCTION")];
    let visible = rows.iter().enumerate().skip(view.scroll).take(view.page);
    lines.extend(visible.map(|(at, row)| table.row(row, at == view.cursor)));
    if rows.is_empty() {
        let why = match view.total {
            0 if view.shown.duration().is_zero() => " Waiting for the first samples…",
            0 => " No samples in this window.",
            _ => " Nothing matches the search.",
        };
        lines.push(why.dim().into());
    }
    lines
}

fn calls(view: &View, calls: &Calls, width: usize, room: usize) -> Lines {
    let Calls { centre, callers, callees } = calls;
    let function = &centre.key.function;
    let is_tall = room >= 12;
    let line_length = width.saturating_sub(1).max(1);
    let name = Vec::from_iter(function.name.chars().take(line_length * NAME_LINES));
    let name = name.chunks(line_length).take(if is_tall { NAME_LINES } else { 1 });
    let mut lines =
        Lines::from_iter(name.map(|part| format!(" {}", String::from_iter(part)).bold().into()));
    if room >= 7 {
        let figure = |name, weight| format!(" {name} {:.1}% ", 100.0 * view.share(weight)).into();
        let group = centre.key.group.iter().map(|group| format!(" {} ", &**group).cyan());
        let parts = [figure("self", centre.own), figure("total", centre.total)].into_iter();
        let parts = parts.chain(group).chain([format!(" {}", function.file).dim()]);
        lines.push(fitted(parts.map(|part| vec![part]), width));
    }

    // Each list has a head and, on a tall screen, a blank line above that.
    let rows = room.saturating_sub(lines.len() + if is_tall { 4 } else { 2 });
    let for_callers =
        callers.len().min((rows / 2).max(rows.saturating_sub(callees.len().max(1)))).max(1);
    let lists = [
        ("CALLED BY", callers, for_callers, Some(view.cursor).filter(|&at| at < callers.len())),
        (
            "CALLS",
            callees,
            rows.saturating_sub(for_callers),
            view.cursor.checked_sub(callers.len()),
        ),
    ];
    for (title, list, room, cursor) in lists {
        let table = Table::new(view, Order::Total, width, list);
        lines.extend(is_tall.then(Line::default));
        lines.push(table.head(&format!("{title} ({})", list.len())));
        let first = cursor.map_or(0, |at| (at + 1).saturating_sub(room));
        let visible = list.iter().enumerate().skip(first).take(room);
        lines.extend(visible.map(|(at, row)| table.row(row, Some(at) == cursor)));
    }
    lines
}
