use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cairn_profile::Line;
use cairn_profile::units::FileOffset;
use object::{Object, ObjectSection};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;

use super::aliases::Aliases;
use super::channel::Channel;
use super::image::{Image, linked_address};
use super::plt::Plt;
use super::protocol::*;
use super::symbolizer::Symbolizer;
use super::{fuzz, text};
use crate::formats::fixtures::{self, Program, section_range};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn receive<T: DeserializeOwned>(bytes: &[u8]) -> std::io::Result<T> {
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    sender.write_all(bytes).unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    sender.shutdown(std::net::Shutdown::Write).unwrap();
    Channel::from(OwnedFd::from(receiver)).receive(Some(deadline))
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

#[test]
fn a_message_that_claims_to_be_huge_is_refused_unread() {
    let error = receive::<Symbols>(&u32::MAX.to_le_bytes()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
}

#[test]
fn a_debuglink_cannot_lead_to_another_directory() {
    let summary = |link: &str| Summary { debuglink: Some(link.to_owned()), ..Summary::default() };
    assert!(summary("app.debug").is_valid());
    assert!(!summary("../app.debug").is_valid());
}

#[test]
fn damaged_tables_give_no_panic() {
    let program = Program::c("cc -rdynamic");
    let path = &program.path;
    let whole = std::fs::read(path).unwrap();
    let code = {
        let image = Image::map(std::fs::File::open(path).unwrap().into()).unwrap();
        let elf = image.elf().unwrap();
        let offset = |name| elf.section_by_name(name).unwrap().file_range().unwrap().0;
        offset(".plt")..offset(".fini")
    };
    let named = std::cell::Cell::new(0);
    proptest!(seeded(), |(damage in vec(any::<(Index, u8)>(), 1..200))| {
        let mut bytes = whole.clone();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let image = Image::map(file.into()).unwrap();
        prop_assert!(image.summary().is_valid());
        if let Some(elf) = image.elf() {
            let (aliases, plt) = (Aliases::new(&elf, false), Plt::default());
            for at in code.clone().step_by(7).filter_map(|at| linked_address(&elf, FileOffset(at))) {
                let aliases = aliases.covering(&elf, at);
                let name = plt.target(&elf, at).or(aliases.first().map(|it| it.name.as_bytes()));
                prop_assert!(name.is_none_or(|name| !name.is_empty()));
                named.update(|n| n + usize::from(name.is_some()));
            }
        }
    });
    assert!(named.get() > 1000);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_reply_is_refused_or_usable(damage in vec(any::<(Index, u8)>(), 0..4), cut: Index) {
        let symbols = vec![Symbol::Named(vec![Line::function("main"); 2]), Symbol::UNKNOWN];
        let mut body = postcard::to_stdvec(&Symbols { symbols, needs: None, damaged: false }).unwrap();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
        let frame = framed(&body);
        prop_assert!(receive::<Symbols>(&frame[..cut.index(frame.len())]).is_err());
        match receive::<Symbols>(&frame).ok().filter(|reply| reply.is_valid(2)) {
            Some(reply) => prop_assert!(!reply.symbols.contains(&Symbol::Named(Vec::new()))),
            None => prop_assert!(!damage.is_empty()),
        }
    }

    #[test]
    fn arbitrary_rows_are_refused_or_usable(rows in vec([0..3_u8, 0..1, 0..3, 0..1], 0..4), rules in vec(any::<[u8; 16]>(), 0..3)) {
        let frame = framed(&postcard::to_stdvec(&(rows, rules)).unwrap());
        if let Some(chunk) = receive::<Rows>(&frame).unwrap().into_chunk() {
            prop_assert_eq!(chunk.rows()[0].start, 0);
            prop_assert!(chunk.rows().iter().all(|row| usize::from(row.rule) < chunk.rules().len()));
        }
    }

    #[test]
    fn any_symbol_gives_bounded_text(symbol in "(_Z|_R|_ZN)?[A-Z0-9_a-eé@]{1,1500}") {
        prop_assert!((1..=MAX_TEXT_BYTES).contains(&text::function(&symbol).len()));
    }
}

#[test]
fn a_compressed_section_is_read_in_any_order() {
    use gimli::Reader as _;
    let program = Program::c("cc -g");
    let text = String::from_iter((0..300_000_u64).map(|n| format!("{} ", n * n % 99_991)));
    let plain = program.path.with_extension("text");
    std::fs::write(&plain, &text).unwrap();
    let update = format!("--update-section=.debug_str={}", plain.display());
    for step in [&update, "--compress-debug-sections=zlib"] {
        fixtures::output(std::process::Command::new("objcopy").arg(step).arg(&program.path));
    }
    let image = Rc::new(fuzz::copy(&program.bytes()).unwrap());
    let elf = crate::formats::elf::Elf::parse(image.bytes()).ok();
    let section = crate::dwarf::section::Reader::open(&image, elf.as_ref(), "str");
    assert!(image.bytes().len() < text.len() / 2);
    proptest!(seeded(), |(start in 0..text.len(), length in 0..9000_usize)| {
        let (mut reader, length) = (section.clone(), length.min(text.len() - start));
        reader.skip(start).and_then(|()| reader.truncate(length)).unwrap();
        prop_assert_eq!(reader.to_string().unwrap(), &text[start..start + length]);
    });
}

#[test]
fn damaged_dwarf_gives_no_panic() {
    for compiler in ["cc -g", "cc -gdwarf-4 -gz"] {
        let whole = Program::c(compiler).bytes();
        let dwarf =
            section_range(&whole, ".debug_aranges").start..section_range(&whole, ".debug_str").end;
        let code = section_range(&whole, ".text").step_by(5);
        let offsets = Vec::from_iter(code.map(|at| FileOffset(at as u64)));
        let mut with_lines = std::cell::Cell::new(0);
        proptest!(seeded(), |(edits in fixtures::edits())| {
            let image = fuzz::copy(&fixtures::damage_part(&whole, &dwarf, &edits)).unwrap();
            let _ = Symbolizer::new(image).name(&offsets, true, |symbol| {
                let has_line = matches!(symbol, Symbol::Named(lines) if lines[0].line.is_some());
                with_lines.update(|n| n + usize::from(has_line));
                true
            });
        });
        assert!(*with_lines.get_mut() > 100, "{compiler}");
    }
}

/// These are as Clang 19 mangles them.
#[test]
fn a_name_that_cannot_be_demangled_in_full_shows_its_qualified_function() {
    for (symbol, name) in [
        ("_Z6ad_hocIiEvT_QrqXplfp_Li1EE", "ad_hoc<int>"),
        ("_Z8by_valueITnDaLi3EEvv", "by_value<…>"),
        ("_ZN4shop4CartIlEplITkNS_6PricedENS_4ItemEEElT_", "shop::Cart<long>::operator+<…>"),
        (
            "_ZN4shop4CartIlEC2ITkNS_6PricedENS_4ItemEEET_QgtstTL0__Li1E",
            "shop::Cart<long>::Cart<…>",
        ),
        (
            "_ZZN4shop4CartIlE3addITpTkNS_6PricedEJNS_4ItemES3_EEElDpT_ENKUlvE_clEv",
            "shop::Cart<long>::add<…>::{lambda#1}::operator()",
        ),
        (
            "_ZNSt17_Function_handlerIFlvEZN4shop4CartIlE3addITpTkNS1_6PricedEJNS1_4ItemES5_EEElDpT_\
             EUlvE_E9_M_invokeERKSt9_Any_data",
            "std::_Function_handler<…>::_M_invoke",
        ),
        ("_ZN4shop4Cart", "_ZN4shop4Cart"),
    ] {
        assert_eq!(text::function(symbol), name);
    }
}
