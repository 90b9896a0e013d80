//! An index of a unit's line table.
//!
//! The table is a program whose output is rows of address, file and line. The index keeps no rows.
//! It cuts the program into short runs, and a look-up executes one run again.

use gimli::{IncompleteLineProgram, LineInstructions, LineRow, Result};

use super::ranges::RangeMap;
use super::section::Reader;

const ROWS_IN_A_RUN: usize = 128;

type Program = IncompleteLineProgram<Reader>;

/// A file, by its number in a unit's line table, and a line in it.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub file: u64,
    pub line: Option<u32>,
}

impl Position {
    fn of(row: &LineRow) -> Self {
        Self { file: row.file_index(), line: row.line().and_then(|it| it.get().try_into().ok()) }
    }
}

/// The program's state just after it has put out `row`.
#[derive(Clone)]
pub struct Run {
    row: LineRow,
    rest: LineInstructions<Reader>,
    /// The first row of the sequence. A function in a section of its own has a sequence of its own.
    pub origin: Position,
}

impl Run {
    /// The position of `address`, which the run must cover.
    pub fn position(&self, program: &Program, address: u64) -> Result<Position> {
        let (mut run, mut found) = (self.clone(), Position::of(&self.row));
        while run.advance(program)? && run.row.address() <= address && !run.row.end_sequence() {
            found = Position::of(&run.row);
        }
        Ok(found)
    }

    /// Goes to the next row, if there is one.
    fn advance(&mut self, program: &Program) -> Result<bool> {
        self.row.reset(program.header());
        while let Some(instruction) = self.rest.next_instruction(program.header())? {
            if self.row.execute(instruction, &mut Unchanging(program))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Ignores the files that a program defines as it runs, which no compiler's does.
struct Unchanging<'a>(&'a Program);

impl gimli::LineProgram<Reader> for Unchanging<'_> {
    fn header(&self) -> &gimli::LineProgramHeader<Reader> {
        self.0.header()
    }

    fn add_file(&mut self, _: gimli::FileEntry<Reader>) {}
}

/// Sequences that start below `first_code` are those of functions that the linker has discarded.
pub fn index(program: Option<&Program>, first_code: u64) -> Result<RangeMap<Run>> {
    let mut runs = Vec::new();
    let Some(program) = program else { return Ok(RangeMap::new(runs)) };
    let row = LineRow::new(program.header());
    let mut now = Run { row, rest: program.header().instructions(), origin: Position::of(&row) };
    while now.advance(program)? {
        now.origin = Position::of(&now.row);
        let is_live = now.row.address() >= first_code;
        while !now.row.end_sequence() {
            let run = now.clone();
            for _ in 0..ROWS_IN_A_RUN {
                if !now.advance(program)? {
                    return Ok(RangeMap::new(runs));
                }
                if now.row.end_sequence() {
                    break;
                }
            }
            if is_live {
                runs.push((run.row.address()..now.row.address(), run));
            }
        }
    }
    Ok(RangeMap::new(runs))
}
