use super::*;

#[test]
fn a_debuglink_is_followed_only_to_a_file_with_its_checksum() {
    let shop = Workshop::new();
    let (path, offset) = shop.build_split("app", "");
    shop.run("objcopy --add-gnu-debuglink=app.debug app");
    shop.run("mkdir .debug");
    shop.run("mv app.debug .debug/");
    shop.build("app.debug", "-g -DWORK=play");
    let bench = Bench::new();
    let file = bench.open(&path);
    assert_eq!(bench.function(&file, offset).unwrap(), "work");
    assert!(bench.has_line(&file, offset));

    shop.run("rm .debug/app.debug");
    shop.run("mkfifo .debug/app.debug");
    let bench = Bench::new();
    assert_eq!(bench.function(&bench.open(&path), offset), None);
}

#[test]
fn a_build_id_leads_to_the_debug_file_in_a_root_whose_process_has_gone() {
    let shop = Workshop::new();
    let flags = "-static -Wl,--build-id=0x0123456789abcdef";
    let (_, offset) = shop.build_split("app", flags);
    shop.run("mkdir -p usr/lib/debug/.build-id/01");
    shop.run("ln -s /app.debug usr/lib/debug/.build-id/01/23456789abcdef.debug");
    let name = || {
        let bench = Bench::new();
        let root = shop.path("");
        let running = Running::start(Path::new("chroot"), &[root.to_str().unwrap(), "/app"]);
        let file = bench.find(&sighting_in(running.pid(), "/app")).unwrap();
        drop(running);
        bench.function(&file, offset)
    };
    assert_eq!(name().unwrap(), "work");

    shop.build("app.debug", &format!("-g -O0 {flags}"));
    assert_eq!(name(), None, "another program with the same build ID");
}
