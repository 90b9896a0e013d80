use std::collections::BTreeMap;
use std::process::Command;

use cairn_ebpf::probe::Role;
use cairn_profile::Probe;

use crate::formats::elf::Elf;
use crate::fuzz::copy;
use crate::protocol::{Sites, Wanted};
use crate::symbolizer::Symbolizer;

const C_LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

fn find(path: &str, wanted: &Wanted) -> Sites {
    Symbolizer::new(copy(&std::fs::read(path).unwrap()).unwrap()).probe_sites(wanted)
}

fn function(symbol: &str) -> Sites {
    find(C_LIBRARY, &Wanted::Probe(Probe::Function { path: "".into(), symbol: symbol.into() }))
}

#[test]
fn every_site_in_an_allocator_is_an_instruction_that_objdump_shows_and_exits_leave() {
    for name in ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let path = format!("/usr/lib/x86_64-linux-gnu/{name}");
        let listing = Command::new("objdump").args(["-d", "--no-show-raw-insn", &path]).output();
        let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
        let instructions = BTreeMap::from_iter(listing.lines().filter_map(|line| {
            let (address, text) = line.trim_start().split_once(":\t")?;
            Some((u64::from_str_radix(address, 16).ok()?, text))
        }));
        let (bytes, sites) =
            (std::fs::read(&path).unwrap(), find(&path, &Wanted::Allocators).unwrap());
        assert!(sites.len() > 20, "{name}");
        for site in sites {
            let address = Elf::parse(&bytes).unwrap().layout.code_address(site.offset).unwrap();
            let text = instructions[&address];
            match Role::from_code(site.role).unwrap() {
                Role::Return => assert!(text.contains("ret"), "{name}: {text}"),
                Role::ReturnArgument => assert!(text.contains("<mem"), "{name}: {text}"),
                _ => {}
            }
        }
    }
}

#[test]
fn arm64s_c_library_has_exits_and_its_cpp_library_is_no_allocator() {
    let path = "/usr/aarch64-linux-gnu/lib/libc.so.6";
    let (bytes, sites) = (std::fs::read(path).unwrap(), find(path, &Wanted::Allocators).unwrap());
    let exits = Vec::from_iter(sites.iter().filter(|it| it.role == Role::Return as u8));
    assert!(exits.len() >= 5);
    for exit in exits {
        assert_eq!(bytes[exit.offset.0 as usize..][..4], [0xc0, 0x03, 0x5f, 0xd6]);
    }
    assert_eq!(find("/usr/aarch64-linux-gnu/lib/libstdc++.so.6", &Wanted::Allocators), Ok(vec![]));
}

#[test]
fn a_place_that_cannot_be_probed_is_refused_with_its_cause() {
    assert_eq!(function("getpid"), function("getpid+0"));
    for (symbol, cause) in [
        ("mallocc", "the nearest are malloc,"),
        ("strlen", "only chooses a version"),
        ("getpid+1", "no instruction begins at +0x1"),
        ("getpid+0x1000", "has only"),
        ("0x10", "no function is known"),
    ] {
        let error = function(symbol).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
