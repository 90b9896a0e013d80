//! The page's routes, and who may use them.

use super::*;
use crate::daemon::page::MAX_REQUESTS;

const ROUTES: [&str; 5] =
    ["/", "/page/main.js", "/page/view.json", "/page/profile.pb.gz", "/flamegraph.svg"];

impl Daemon {
    async fn status(&self, path: &str, headers: &str) -> String {
        self.exchange(path, headers).await.0[9..12].to_owned()
    }
}

#[tokio::test]
async fn the_data_routes_have_the_newest_samples_and_explain_a_refusal() {
    let daemon = Daemon::starting("interval: 30m").await.ready().await;
    daemon.take("just_now", 3);
    assert!(daemon.get("/page/view.json?event=cpu-clock").await.1.contains("just_now"));
    daemon.take("later", 4);
    assert_eq!(samples_in(&daemon.fetch("/page/profile.pb.gz?service=app").await.1), 7);
    assert_eq!(samples_in(&daemon.fetch("/page/profile.pb.gz?service=%ff").await.1), 0);
    let (status, why) = daemon.get("/page/view.json?event=off-cpu").await;
    assert!(status == 404 && why.contains("not being sampled"), "{why}");
    assert_eq!(daemon.get("/page/view.json?from=1").await.0, 400);
}

#[tokio::test]
async fn every_answer_has_a_policy_and_a_foreign_host_gets_only_the_probes() {
    let daemon = Daemon::starting("").await.ready().await;
    for path in ROUTES {
        let (head, _) = daemon.exchange(path, "host: 127.0.0.1:8080").await;
        assert!(head.contains("200 OK") && head.contains("policy: default-src 'none'"), "{head}");
        assert_eq!(head.contains("unsafe-"), path == "/flamegraph.svg");
    }
    for path in ROUTES.into_iter().chain(["/debug/pprof/", "/debug/maps?pid=7"]) {
        assert_eq!(daemon.status(path, "host: site.example").await, "403", "{path}");
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(daemon.status(path, "host: site.example").await, "200", "{path}");
    }
}

#[tokio::test]
async fn a_token_guards_every_route_under_any_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "secret").unwrap();
    let config = format!("token_file: {}", file.path().display());
    let daemon = Daemon::starting(&config).await.ready().await;
    for path in ROUTES {
        assert_eq!(daemon.status(path, "host: localhost").await, "401", "{path}");
        let headers = "host: proxy.example\r\nauthorization: Bearer secret";
        assert_eq!(daemon.status(path, headers).await, "200", "{path}");
    }
}

#[tokio::test]
async fn requests_that_wait_for_a_stalled_profiler_are_bounded_and_hold_nothing_up() {
    let daemon = Arc::new(Daemon::starting("interval: 30m").await.ready().await);
    let _deliver = daemon.engine.lock().deliver.replace(Box::new(drop));
    let mut waiting = tokio::task::JoinSet::new();
    for _ in 0..MAX_REQUESTS {
        let daemon = daemon.clone();
        waiting.spawn(async move { daemon.get("/page/view.json").await.0 });
    }
    until(async || daemon.engine.lock().rounds >= MAX_REQUESTS as u64).await;
    let (refused, alive) = tokio::join!(daemon.get("/flamegraph.svg"), daemon.get("/healthz"));
    assert_eq!((refused.0, alive.0), (429, 200));
    assert_eq!(waiting.join_all().await, [200; MAX_REQUESTS]);
    assert_eq!(daemon.fetch("/page/profile.pb.gz").await.0, 200);
}

#[tokio::test]
async fn a_range_in_the_open_round_has_its_samples_and_says_what_it_covers() {
    let daemon = Daemon::starting("interval: 30m").await.ready().await;
    daemon.take("just_now", 3);
    // The first round lasts from 1,700,000,000 s for a second.
    let path = "/page/profile.pb.gz?from=1700000000200&to=1700000000500";
    let (head, body) = daemon.exchange(path, "host: localhost").await;
    assert_eq!(samples_in(&body), 3);
    assert!(
        head.contains("x-cairn-from: 1700000000000") && head.contains("x-cairn-to: 1700000001000"),
        "{head}"
    );
}

#[tokio::test]
async fn a_range_beyond_the_history_is_refused_and_one_partly_in_it_says_so() {
    let daemon = Daemon::starting("interval: 30m").await.ready().await;
    daemon.take("just_now", 3);
    for route in &ROUTES[2..] {
        let (status, why) = daemon.get(&format!("{route}?from=1&to=2")).await;
        assert!(status == 410 && why.contains("before Cairn last started"), "{route}: {why}");
        let (head, _) =
            daemon.exchange(&format!("{route}?from=1&to=1700000001000"), "host: localhost").await;
        assert!(head.contains("200 OK") && head.contains("x-cairn-missing: only a part"), "{head}");
    }
}

#[tokio::test]
async fn the_pages_own_requests_bring_up_no_prompt() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "secret").unwrap();
    let daemon =
        Daemon::starting(&format!("token_file: {}", file.path().display())).await.ready().await;
    for (headers, has_challenge) in [("host: a", true), ("host: a\r\nx-cairn-no-prompt: 1", false)]
    {
        let (head, _) = daemon.exchange("/page/view.json", headers).await;
        assert!(
            head.contains(" 401 ") && head.contains("www-authenticate") == has_challenge,
            "{head}"
        );
    }
}
