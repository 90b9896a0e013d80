<?php
// service.php SECONDS: answers made-up requests with the standard library.

function orders(): array {
    $order = fn(int $id): array => ['id' => $id, 'name' => 'order ' . $id * 7919, 'items' => [$id, ['size' => $id % 7]]];
    return array_map($order, range(0, 300));
}

function view0(): int {
    return count(unserialize(serialize(json_decode(json_encode(orders(), JSON_PRETTY_PRINT)))));
}

function view1(): int {
    $orders = orders();
    usort($orders, fn(array $one, array $other): int => strcmp(md5($one['name']), md5($other['name'])));
    return count($orders);
}

function view2(): int {
    $twice = fn(array $found): string => (string) ($found[0] * 2);
    return strlen(htmlspecialchars(preg_replace_callback('/\d+/', $twice, var_export(orders(), true))));
}

function route0(): int { return view0() + 1; }
function route1(): int { return view1() + 1; }
function route2(): int { return view2() + 1; }

for ($end = microtime(true) + $argv[1]; microtime(true) < $end; ) route0() + route1() + route2();
