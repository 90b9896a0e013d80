use crate::profiler::runtimes::options_of;

#[test]
fn the_script_is_found_behind_any_options_and_code_is_never_taken_for_it() {
    for (line, expected) in [
        ("python3.11 -u -X dev /srv/app.py --port 1", Some("app.py")),
        ("python3 -m http.server 80", Some("http.server")),
        ("python3 -uc secret", None),
        ("java -Xmx1g -cp a:b -ea com.shop.Main x", Some("com.shop.Main")),
        ("java -Dk=v -jar /opt/shop.jar", Some("shop.jar")),
        ("node --max-old-space-size=9 -r tracer dist/server.js", Some("server.js")),
        ("node --eval secret", None),
        ("ruby3.1 -I lib bin/rails server", Some("rails")),
        ("perl -lne secret file", None),
        ("php8.2 -d a=b worker.php", Some("worker.php")),
        ("dotnet exec Shop.dll", Some("Shop.dll")),
        ("php-fpm8.2 -F", None),
        ("redis-server redis.conf", None),
    ] {
        let words = Vec::from_iter(line.split(' '));
        let found = options_of(words[0]).and_then(|options| options.script(&words[1..]));
        assert_eq!(found.as_deref(), expected, "{line}");
    }
}
