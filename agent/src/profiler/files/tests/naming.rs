use cairn_profile::Line;

use cairn_profile::fixtures::DICTIONARY;

use super::*;

fn addr2line(shop: &Workshop, name: &str, addresses: &[u64]) -> Vec<Symbol> {
    let addresses: String = addresses.iter().map(|at| format!(" {at:#x}")).collect();
    let output = format!("\n{}", shop.run(&format!("addr2line -afi -e {name}{addresses}")));
    let line = |pair: &[&str]| {
        let (file, line) = pair[1].split(' ').next().unwrap().rsplit_once(':').unwrap();
        let declaration =
            |line: &str| line.contains(&format!(" {}(int ", pair[0].replace("work", "WORK")));
        let start_line = PROGRAM
            .lines()
            .position(|line| declaration(line) || line.contains(&format!("*{}(", pair[0])));
        Line {
            file: Some(file.to_owned()),
            line: line.parse().ok(),
            start_line: start_line.map(|index| index as u32 + 1),
            ..Line::function(pair[0])
        }
    };
    let symbol = |block: &str| {
        let rows: Vec<_> = block.lines().skip(1).collect();
        Symbol::Named(rows.chunks(2).map(line).collect())
    };
    output.split("\n0x").skip(1).map(symbol).collect()
}

#[test]
fn names_lines_and_inlined_calls_agree_with_addr2line_in_every_layout() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let layouts = [
        "",
        "-no-pie",
        "-static",
        "-static-pie",
        "-gz=zlib",
        "-gdwarf-4 -fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-Wl,--section-start=.text=0x900000",
    ];
    for (index, flags) in layouts.into_iter().enumerate() {
        let name = format!("app{index}");
        let file = bench.open(&shop.build(&name, &format!("-g -Wl,--build-id {flags}")));
        let addresses: Vec<u64> = (shop.functions(&name).into_iter())
            .filter(|(name, ..)| name == "work" || name == "main")
            .flat_map(|(_, start, size)| start..start + size)
            .collect();
        let bias = shop.bias(&name);
        let offsets: Vec<_> = addresses.iter().map(|at| FileOffset(at - bias)).collect();
        let names = bench.files.name(&file, &offsets);
        let expected = addr2line(&shop, &name, &addresses);
        assert!(expected.iter().any(|s| matches!(s, Symbol::Named(lines) if lines.len() == 3)));
        assert_eq!(names.symbols.len(), expected.len());
        for (found, expected) in names.symbols.iter().zip(&expected) {
            assert_eq!(found, expected, "{flags}");
        }
        let (path, now) = (DICTIONARY.text(&name), Instant::now());
        let (locations, _) =
            bench.files.locations(Some(&file), &path, &offsets[..1], now, &DICTIONARY);
        assert_eq!(locations[0].module.as_ref().unwrap().build_id, Some(shop.build_id(&name)));
    }
    assert_eq!(bench.metric("cairn_file_failures_total"), 0.0);
}

#[test]
fn a_file_that_only_its_owner_may_read_has_lines() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "-g");
    shop.run("chmod 700 app");
    assert!(bench.has_line(&bench.open(&path), shop.offset("app", "work")));
}

#[test]
fn lines_can_be_turned_off() {
    let shop = Workshop::new();
    let bench = Bench::with(Settings { lines: false, ..settings() });
    let file = bench.open(&shop.build("app", "-g"));
    let expected = Symbol::Named(vec![Line::function("work")]);
    assert_eq!(bench.symbol(&file, shop.offset("app", "work")), expected);
}

#[test]
fn an_address_past_a_symbol_does_not_get_its_name() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    for (name, flags) in [("plain", ""), ("with-dwarf", "-g")] {
        let file = bench.open(&shop.build(name, flags));
        let start = shop.offset(name, "sizeless").0;
        assert_eq!(bench.function(&file, FileOffset(start + 2)).unwrap(), "sizeless");
        let function = Some(FileOffset(start + 4));
        assert_eq!(bench.symbol(&file, FileOffset(start + 6)), Symbol::Unnamed { function });
    }
}

#[test]
fn a_stripped_file_names_what_it_exports_as_perf_would() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "-rdynamic");
    let (chosen, work) = (shop.offset("app", "chosen"), shop.offset("app", "work"));
    assert_eq!(bench.function(&bench.open(&path), chosen).unwrap(), "chosen");
    shop.run("strip app");
    let file = bench.open(&path);
    assert_eq!(bench.function(&file, chosen).unwrap(), "chosen");
    let function = Some(work);
    assert_eq!(bench.symbol(&file, FileOffset(work.0 + 3)), Symbol::Unnamed { function });
}

#[test]
fn mini_debug_info_adds_to_the_exported_names() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "-rdynamic");
    let functions = ["work", "chosen", "main"].map(|name| (name, shop.offset("app", name)));
    shop.run("objcopy -S -K work -K frame_dummy -K sizeless app mini");
    shop.run("xz mini");
    shop.run("objcopy -S --add-section .gnu_debugdata=mini.xz app");
    let file = bench.open(&path);
    for (name, offset) in functions {
        assert_eq!(bench.function(&file, FileOffset(offset.0 + 1)).unwrap(), name);
    }
}

#[test]
fn cpp_and_rust_are_demangled_and_c_is_not() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    shop.run("g++ -O2 -Wall -Wextra -Werror -o app templates.cc");
    let file = bench.open(&shop.path("app"));
    let area = "_ZNK6shapes6SquareIlE4areaEi";
    for (symbol, name) in [
        (area, shop.run(&format!("c++filt {area}")).trim()),
        ("_ZN5cairn4work17h0123456789abcdefE", "cairn::work"),
        ("f", "f"),
    ] {
        assert_eq!(bench.function(&file, shop.offset("app", symbol)).unwrap(), name);
    }
}

#[test]
fn plt_stubs_are_named_as_objdump_names_them() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    for (index, flags) in ["", "-Wl,-z,ibtplt", "-fuse-ld=lld"].into_iter().enumerate() {
        let name = format!("app{index}");
        let file = bench.open(&shop.build(&name, flags));
        let (listing, bias) = (shop.run(&format!("objdump -d {name}")), shop.bias(&name));
        let labels = listing.lines().filter_map(|line| line.strip_suffix(">:")?.split_once(" <"));
        let stubs: Vec<_> = labels.filter(|(_, label)| label.ends_with("@plt")).collect();
        assert!(stubs.len() >= 4);
        for (address, label) in stubs {
            let offset = FileOffset(hex(address) - bias + 1);
            assert_eq!(bench.function(&file, offset).as_deref(), Some(label), "{flags}");
        }
    }
}

#[test]
fn long_names_are_cut_and_the_cache_keeps_to_its_limit() {
    let shop = Workshop::new();
    let bench = Bench::with(Settings { name_cache_bytes: 10_000, ..settings() });
    let long = "w".repeat(5000);
    let file = bench.open(&shop.build("app", &format!("-DWORK={long}")));
    let start = shop.offset("app", &long).0;
    let offsets: Vec<_> = (0..2000).map(|n| FileOffset(start + n % 20)).collect();
    let cut = Symbol::Named(vec![Line::function(format!("{}…", &long[..1021]))]);
    assert!(bench.files.name(&file, &offsets).symbols == vec![cut; 2000]);
    bench.locations(&file, &offsets);
    assert!((5000.0..=10_000.0).contains(&bench.metric("cairn_name_cache_bytes")));
}
