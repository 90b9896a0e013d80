<?php
// Spends its time in known places. Takes a step's name, milliseconds, and what that step needs.

function name(string $name): void { file_put_contents('/proc/self/comm', $name); }

function report(): void {
    $calls = debug_backtrace();
    foreach ($calls as $at => $call) {
        $next = $calls[$at + 1] ?? ['function' => '{main}'];
        $function = (isset($next['class']) ? "$next[class]::" : '') . $next['function'];
        echo implode("\t", ['at', $function, $call['file'] ?? '', $call['line'] ?? 0]), "\n";
    }
}

function spin(float $time, bool $reports = false): int {
    $sum = 0; if ($reports) report(); if ($time) name('busy'); for ($stop = microtime(true) + $time; microtime(true) < $stop; ) for ($n = 0; $n < 20000; $n++) $sum = $sum * 31 + $n & 0xffff; if ($time) name('done'); return $sum;
}

function größe(float $time): int {
    return spin($time, $time > 0) + 1;
}

function produce(float $time): Generator {
    yield größe($time);
}

class Stairs {
    public function descend(int $depth, float $time): int {
        if ($depth > 0) {
            return $this->descend($depth - 1, $time) + 1;
        }
        foreach (produce($time) as $value) return $value;
    }

    public static function outer(int $depth, float $time): array {
        $closure = function ($time) use ($depth) { return (new Stairs)->descend($depth, $time); };
        return array_filter([$time, 1e-9], fn($it) => $it === $time && $closure($it));
    }
}

function inFiber(float $time): void {
    for ($turn = 0; $turn < 10; $turn++) { spin($time / 10); Fiber::suspend(); }
}

function doze(float $time): void {
    name('busy');
    for ($stop = microtime(true) + $time; microtime(true) < $stop; ) usleep(2000);
    name('done');
}

// Has FPM run the scripts 0.php and 1.php by turns. Each has a callN that calls its genN.
function request(float $time, string $socket): void {
    foreach ([0, 1] as $n) {
        $gen = "function gen$n() { for (\$n = 0; \$n < 40000; \$n++); }";
        file_put_contents("$n.php", "<?php $gen function call$n() { gen$n(); } call$n();");
    }
    $record = fn($type, $body) => pack('CCnnCC', 1, $type, 1, strlen($body), 0, 0) . $body;
    $pair = fn($key, $value) => chr(strlen($key)) . chr(strlen($value)) . $key . $value;
    while (!file_exists($socket)) usleep(10000);
    for ($n = 0, $stop = microtime(true) + $time; microtime(true) < $stop; $n ^= 1) {
        $server = stream_socket_client("unix://$socket");
        $variables = $pair('SCRIPT_FILENAME', getcwd() . "/$n.php") . $pair('REQUEST_METHOD', 'GET');
        fwrite($server, $record(1, pack('nx6', 1)) . $record(4, $variables) . $record(4, '') . $record(5, ''));
        stream_get_contents($server);
    }
}

$time = $argv[2] / 1000;
switch ($argv[1]) {
    case 'chain':
        for ($n = 0; $n < 2000; $n++) Stairs::outer($n % 4, 0.0);
        Stairs::outer((int) $argv[3], $time);
        break;
    case 'fiber':
        for ($fiber = new Fiber('inFiber'), $fiber->start($time); !$fiber->isTerminated(); ) $fiber->resume();
        break;
    case 'doze': doze($time); break;
    case 'request': request($time, $argv[3]); break;
}
