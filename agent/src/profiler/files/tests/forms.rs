//! Debug information in each form that toolchains ship must give what the plain form gives.

use cairn_profile::Line;

use super::*;

const HEADER: &str = "
    extern volatile long sink;
    struct Ledger { long sum, count, limit, spare[4]; };
    static inline __attribute__((always_inline))
    void post(struct Ledger *ledger, long amount) {
        ledger->sum += amount * sink;
        sink = ledger->count++;
    }";
const FIRST: &str = r#"
    #include "ledger.h"
    volatile long sink;
    void refund(struct Ledger *ledger);
    __attribute__((noipa)) void charge(struct Ledger *ledger) {
        for (long n = 0; n < ledger->limit; n++)
            post(ledger, n);
    }
    int main(void) {
        struct Ledger ledger = {0};
        charge(&ledger), refund(&ledger);
    }"#;
const SECOND: &str = r#"
    #include "ledger.h"
    void refund(struct Ledger *ledger) {
        post(ledger, -1);
        if (sink == 7) __builtin_trap();
        post(ledger, -2);
    }"#;

/// Has `app` built with `flags`, and a second program, `other`, for `dwz` to compare it with.
fn ledger(flags: &str) -> Workshop {
    let shop = Workshop::new();
    for (name, text) in [("ledger.h", HEADER), ("first.c", FIRST), ("second.c", SECOND)] {
        std::fs::write(shop.path(name), text).unwrap();
    }
    shop.script(&format!("gcc -O2 -g {flags} -c first.c second.c; gcc {flags} -o app first.o second.o; cp app other; cp app plain"));
    shop
}

/// For every byte of two functions, with paths that start in the workshop.
fn symbols(shop: &Workshop, program: &str) -> Vec<Vec<Line>> {
    let (bench, bias) = (Bench::new(), shop.bias("plain"));
    let offsets: Vec<_> = (shop.functions("plain").into_iter())
        .filter(|(name, ..)| name == "charge" || name == "refund")
        .flat_map(|(_, start, size)| (start..start + size).map(|at| FileOffset(at - bias)))
        .collect();
    let symbols = bench.files.name(&bench.open(&shop.path(program)), &offsets).symbols;
    assert_eq!(bench.metric("cairn_file_failures_total"), 0.0);
    let folder = shop.path("");
    let relative = |line: Line| Line {
        file: line.file.map(|it| it.replace(folder.to_str().unwrap(), "")),
        ..line
    };
    let lines = |symbol| match symbol {
        Symbol::Named(lines) => Vec::from_iter(lines.into_iter().map(relative)),
        Symbol::Unnamed { .. } => Vec::new(),
    };
    symbols.into_iter().map(lines).collect()
}

fn check(forms: &[(&str, &str, &str)]) {
    let expected = symbols(&ledger(""), "app");
    for (flags, script, program) in forms {
        let shop = ledger(flags);
        shop.script(script);
        for (found, expected) in symbols(&shop, program).iter().zip(&expected) {
            assert_eq!(found, expected, "{flags}: {script}");
        }
    }
}

#[test]
fn a_function_has_the_line_of_its_declaration() {
    let symbols = symbols(&ledger(""), "app");
    let inlined = symbols.iter().find(|lines| lines.len() == 2).unwrap();
    let declared =
        inlined.iter().map(|it| (&*it.function, it.file.as_deref().unwrap(), it.start_line));
    assert_eq!(
        Vec::from_iter(declared),
        [("post", "ledger.h", Some(5)), ("charge", "first.c", Some(5))]
    );
    assert!(symbols.iter().flatten().all(|line| line.declared_in.is_none()));
}

#[test]
fn included_code_says_where_its_function_is_declared() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    shop.script(r#"echo 'return n * 3;' >body.inc
        printf 'int triple(int n) {\n#include "body.inc"\n}\n' >unit.c; gcc -O2 -g -shared -o unit unit.c"#);
    let symbol = bench.symbol(&bench.open(&shop.path("unit")), shop.offset("unit", "triple"));
    let path = |name| shop.path(name).to_str().map(str::to_owned);
    let Symbol::Named(lines) = symbol else { panic!() };
    assert_eq!((&lines[0].file, &lines[0].declared_in), (&path("body.inc"), &path("unit.c")));
}

#[test]
fn folded_static_functions_with_one_identifier_keep_their_namespaces() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let work = "__attribute__((noinline)) static int work(int n) { return n * sink + 3; }";
    let source = format!(
        "volatile int sink;\nnamespace n1 {{ {work} }}\nnamespace n2 {{ {work} }}
        int main(int count, char **) {{ return n1::work(count) + n2::work(sink); }}"
    );
    std::fs::write(shop.path("unit.cc"), source).unwrap();
    shop.run("g++ -O2 -g -o app unit.cc");
    let offset = shop.offset("app", "_ZN2n1L4workEi");
    assert_eq!(offset, shop.offset("app", "_ZN2n2L4workEi"));
    let Symbol::Named(lines) = bench.symbol(&bench.open(&shop.path("app")), offset) else {
        panic!()
    };
    let found = (&*lines[0].function, lines[0].line);
    assert!(matches!(found, ("n1::work(int)", Some(2)) | ("n2::work(int)", Some(3))), "{found:?}");
}

#[test]
fn a_damaged_unit_costs_only_its_own_lines() {
    let (shop, bench) = (ledger(""), Bench::new());
    // The fifth byte of the first unit is its version.
    shop.script(r"objcopy --dump-section .debug_info=info app
        printf '\377' | dd of=info bs=1 seek=4 conv=notrunc; objcopy --update-section .debug_info=info app");
    let file = bench.open(&shop.path("app"));
    for _ in 0..100 {
        let symbol = bench.symbol(&file, shop.offset("app", "charge"));
        assert_eq!(symbol, Symbol::Named(vec![Line::function("charge")]));
    }
    assert!(bench.has_line(&file, shop.offset("app", "refund")));
}

#[test]
fn compressed_or_without_an_index() {
    check(&[
        ("", "objcopy --compress-debug-sections=zlib app", "app"),
        ("", "objcopy --compress-debug-sections=zlib-gnu app", "app"),
        ("", "objcopy --compress-debug-sections=zstd app", "app"),
        ("", "objcopy --remove-section .debug_aranges app", "app"),
        ("-gdwarf-3", "", "app"),
        ("-gdwarf64", "", "app"),
    ]);
}

#[test]
fn shared_by_dwz() {
    let split = "objcopy --only-keep-debug --compress-debug-sections app .debug/app.debug
        strip app; objcopy --add-gnu-debuglink=.debug/app.debug app";
    check(&[
        ("", "dwz app", "app"),
        ("", "dwz -m common -M $PWD/common app other", "app"),
        ("", "dwz --dwarf-5 -m common app other", "app"),
        (
            "-gdwarf-4",
            &format!("mkdir .debug .dwz; dwz -m .dwz/common -M ../.dwz/common app other; {split}"),
            "app",
        ),
    ]);
}

#[test]
fn another_builds_supplement_is_not_used() {
    let (shop, wrong) = (ledger(""), ledger("-Dpost=tamper"));
    for shop in [&shop, &wrong] {
        shop.script("dwz -m common app other");
    }
    std::fs::copy(wrong.path("common"), shop.path("common")).unwrap();
    let symbols = symbols(&shop, "app");
    assert!(symbols.iter().all(
        |lines| matches!(&lines[..], [only] if ["charge", "refund"].contains(&&*only.function))
    ));
    assert!(symbols.iter().flatten().all(|line| line.file.as_deref() != Some("ledger.h")));
}

#[test]
fn split_into_files_or_a_package() {
    check(&[
        ("-gsplit-dwarf", "", "app"),
        ("-gsplit-dwarf -gdwarf-4 -gz", "", "app"),
        ("-gsplit-dwarf", "mkdir bin; mv app *.dwo bin", "bin/app"),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e app; rm *.dwo", "app"),
    ]);
}

#[test]
fn another_builds_split_file_is_not_used() {
    let shop = ledger("-gsplit-dwarf");
    shop.script("gcc -O2 -g -gsplit-dwarf -Dpost=tamper -c first.c second.c");
    assert!(symbols(&shop, "app").iter().all(|lines| lines.len() == 1));
}

#[test]
fn unwind_rules_come_from_a_debug_file_too() {
    let (shop, bench) = (ledger("-fno-asynchronous-unwind-tables"), Bench::new());
    // No analysis of its code could find these rules.
    shop.script(r"printf '.cfi_sections .debug_frame\nodd: .cfi_startproc\n.cfi_def_cfa_offset 4096\nret\n.cfi_endproc\n' >odd.s
        gcc -o app first.o second.o odd.s -Wl,-z,noexecstack; strip -o bare app; objcopy --only-keep-debug app app.debug
        objcopy --add-gnu-debuglink=app.debug bare linked");
    let [whole, bare, linked] =
        ["app", "bare", "linked"].map(|it| bench.rows(&bench.open(&shop.path(it))));
    assert_ne!(bare, whole);
    assert_eq!(linked, whole);
}

#[test]
fn a_compressed_section_is_not_held_whole() {
    let shop = Workshop::new();
    let bench = Bench::with(Settings { worker_memory: WorkerMemory::Fixed(8 << 20), ..settings() });
    let path = shop.build("app", "-g");
    shop.script("objcopy --dump-section .debug_str=strings app; truncate -s 32M strings
        objcopy --update-section .debug_str=strings app; objcopy --compress-debug-sections=zlib app");
    assert!(bench.has_line(&bench.open(&path), shop.offset("app", "work")));
}

#[test]
fn a_library_in_an_archive_has_the_names_and_rules_of_the_library() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let library = bench.open(&shop.build("library", "-g -shared -fPIC"));
    let (work, start) = (shop.offset("library", "work"), 3 * cairn_ebpf::unwind::CHUNK_BYTES);
    shop.build("decoy", "-g -shared -fPIC -DWORK=play");
    for header in ["PK\\003\\004", "bundle"] {
        shop.script(&format!(
            "rm -f bundle; printf '{header}' >bundle; truncate -s 4096 bundle; cat decoy >>bundle
            truncate -s {start} bundle; cat library >>bundle; truncate -s 1M bundle"
        ));
        let bundle = bench.open(&shop.path("bundle"));
        bench.files.load_rows(&bundle, ChunkIndex(3));
        assert_eq!(bench.next_rows().1, bench.rows(&library));
        assert!(!bundle.is_known_to_be_raw_code());
        assert_eq!(bench.symbol(&bundle, FileOffset(start + work.0)), bench.symbol(&library, work));
        assert_eq!(bench.function(&bundle, FileOffset(4096 + work.0)).unwrap(), "play");
        assert_eq!(bench.function(&bundle, FileOffset(900_000)), None);
    }
}

#[test]
fn an_elf_file_with_no_segments_is_named_by_its_sections() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let file = bench.open(&shop.build("unit.o", "-c -g -ffunction-sections"));
    let sections = shop.run("objdump -h unit.o");
    for name in ["work", "chosen"] {
        let line = sections.lines().find(|line| line.contains(&format!(" .text.{name} "))).unwrap();
        let offset = FileOffset(hex(line.split_whitespace().nth(5).unwrap()) + 1);
        assert_eq!(bench.symbol(&file, offset), Symbol::Named(vec![Line::function(name)]));
    }
    assert!(bench.rows(&file).rows().len() > 4);
}

#[test]
fn the_signal_trampoline_is_named_in_a_stripped_file() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    shop.script(
        "echo '#include <signal.h>\nint main(void) { signal(SIGINT, SIG_IGN); }' >signal.c",
    );
    for compiler in ["gcc", "musl-gcc"] {
        shop.script(&format!("{compiler} -static -o full signal.c; strip -o by-{compiler} full"));
        let (file, start) = (
            bench.open(&shop.path(&format!("by-{compiler}"))),
            shop.offset("full", "__restore_rt"),
        );
        assert_eq!(bench.function(&file, start).unwrap(), "__restore_rt");
        assert_eq!(bench.function(&file, FileOffset(start.0 + 7)).unwrap(), "__restore_rt");
        assert_eq!(bench.function(&file, FileOffset(start.0 + 9)), None);
    }
}
