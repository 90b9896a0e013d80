use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

/// Answers `count` requests with the files that it has by build ID, and reports each.
fn server(files: HashMap<String, Vec<u8>>, count: usize) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (report, requests) = channel();
    thread::spawn(move || {
        for stream in listener.incoming().take(count) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let id = head[0].strip_prefix("GET /buildid/").unwrap();
            let id = id.strip_suffix("/debuginfo HTTP/1.1").unwrap();
            report.send(id.to_owned()).unwrap();
            let response = match files.get(id) {
                Some(file) => [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &file[..]].concat(),
                None => b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n".to_vec(),
            };
            // The client hangs up on a file that is too large.
            let _ = stream.write_all(&response);
        }
    });
    (url, requests)
}

fn bench(shop: &Workshop, url: &str, cache_bytes: u64) -> Bench {
    Bench::with(Settings {
        debuginfod: Some(Debuginfod {
            urls: vec![url.to_owned()],
            cache_dir: shop.path("cache"),
            cache_bytes,
            grace: Duration::from_secs(2),
        }),
        ..settings()
    })
}

fn stripped(shop: &Workshop, id: &str) -> (PathBuf, FileOffset, Vec<u8>) {
    let (path, offset) = shop.build_split(id, &format!("-Wl,--build-id=0x{id}"));
    (path, offset, std::fs::read(shop.path(&format!("{id}.debug"))).unwrap())
}

#[test]
fn debug_files_are_downloaded_ahead_and_kept_within_the_limit() {
    let shop = Workshop::new();
    let (first, offset, first_debug) = stripped(&shop, "aaaaaaaa");
    let (second, _, second_debug) = stripped(&shop, "bbbbbbbb");
    let room = first_debug.len() as u64 * 3 / 2;
    let files = [("aaaaaaaa".into(), first_debug), ("bbbbbbbb".into(), second_debug)];
    let (url, requests) = server(files.into(), 2);
    let running = bench(&shop, &url, room);
    for path in [&first, &second] {
        let file = running.open(path);
        running.rows(&file);
        requests.recv_timeout(LONG).unwrap();
        eventually(|| running.has_line(&file, offset));
    }
    assert_eq!(shop.run("ls cache"), "bbbbbbbb.debug\n");
    let restarted = bench(&shop, &url, room);
    assert!(restarted.has_line(&restarted.open(&second), offset));
}

#[test]
fn a_missing_wrong_or_huge_file_is_asked_for_once() {
    let shop = Workshop::new();
    let (_, _, other) = stripped(&shop, "aaaaaaaa");
    let files = [("cccccccc".into(), other), ("dddddddd".into(), vec![0; 200_000])];
    let (url, requests) = server(files.into(), 4);
    let bench = bench(&shop, &url, 100_000);
    for (id, outcome) in
        [("bbbbbbbb", "not_found"), ("cccccccc", "rejected"), ("dddddddd", "too_large")]
    {
        let (path, offset, _) = stripped(&shop, id);
        let file = bench.open(&path);
        eventually(|| {
            assert_eq!(bench.function(&file, offset), None);
            bench.metric(outcome) == 1.0
        });
        assert_eq!(bench.function(&file, offset), None);
        assert_eq!(requests.try_iter().collect::<Vec<_>>(), [id]);
    }
    assert_eq!(shop.run("ls cache"), "");
}

#[test]
fn a_server_that_never_answers_does_not_keep_names_waiting() {
    let shop = Workshop::new();
    let (path, offset, _) = stripped(&shop, "aaaaaaaa");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let bench = bench(&shop, &format!("http://{}", silent.local_addr().unwrap()), 100_000);
    let function = Some(offset);
    assert_eq!(bench.symbol(&bench.open(&path), offset), Symbol::Unnamed { function });
    assert_eq!(bench.metric("cairn_debuginfod_requests_total"), 0.0, "it is still waiting");
}
