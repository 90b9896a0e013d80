use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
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
use super::text;
use crate::formats::fixtures::Program;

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
            let (aliases, plt) = (Aliases::new(&elf), Plt::default());
            for at in code.clone().step_by(7).filter_map(|at| linked_address(&elf, FileOffset(at))) {
                let name = plt.target(&elf, at).or(aliases.covering(&elf, at));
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
        let mut body = postcard::to_stdvec(&Symbols { symbols, damaged: false }).unwrap();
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
