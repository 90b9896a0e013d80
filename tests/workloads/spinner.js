// Spends its time in known places. Takes a step's name, milliseconds, and what that step needs.
'use strict';
const { Worker, isMainThread, workerData } = require('node:worker_threads');
const [step, milliseconds, detail] = isMainThread ? process.argv.slice(2) : workerData;

function printCallers() {
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (_, sites) => sites;
  for (const site of new Error().stack.slice(1)) {
    console.log(['at', site.getFunctionName() || '(anonymous)', site.getFileName(), site.getLineNumber()].join('\t'));
  }
}

// Is on one line, and too long to be inlined.
const spin = require('node:vm').runInThisContext(
  `(function spin(time, begin, end) { let sum = 0; if (time) { begin(); for (const stop = Date.now() + time; Date.now() < stop; ) for (let n = 0; n < 1e5; n++) sum = (sum * 31 + n) | 0; end(); ${'sum += Math.random();'.repeat(99)} } return sum; })`,
  { filename: '/spin.js' });

const begin = () => { process.title = 'busy'; console.log('paused'); };
const end = () => { process.title = 'done'; };
const report = function () { printCallers(); begin(); };

function small(time) {
  return spin(time, report, end) + 1;
}

function größe(time) {
  return small(time) + 1;
}

class Stairs {
  descend(depth, time) {
    if (depth > 0) {
      return this.descend(depth - 1, time) + 1;
    }
    return größe(time);
  }
}

function outer(depth, time) {
  const arrow = () => new Stairs().descend(depth, time);
  return arrow() + 1;
}

function chain(time) {
  for (let n = 0; n < 60000; n++) outer(n % 4, 0);
  outer(Number(detail), time);
}

function call0(it) { return it(300) + 1; }
function call1(it) { return it(300) + 2; }
function call2(it) { return it(300) + 3; }

// The function genK is only ever called by callK.
function collect(time) {
  begin();
  for (let serial = 0, stop = Date.now() + time; Date.now() < stop; serial++) {
    const kind = serial % 3;
    const it = (0, eval)(`(function gen${kind}_${serial}(n) { let x = ${serial}; while (n--) x = (x * 7 + n) | 0; return x; })`);
    for (let n = 0; n < 600; n++) [call0, call1, call2][kind](it);
    if (serial % 16 === 0) gc();
  }
  end();
}

// The same with short functions, which are often interrupted while they have no frame. All have the
// same code and the same caller, and one takes the address of another.
const via = (0, eval)(`(function via(it) { let x = 0; for (let n = 0; n < 5000; n++) x = it(x); return x; ${'x += Math.random();'.repeat(99)} })`);
const callers = [0, 1, 2].map((kind) => (0, eval)(`(function call${kind}(via, it) { return via(it) + 1; })`));

function frameless(time) {
  begin();
  for (let serial = 0, stop = Date.now() + time; Date.now() < stop; serial++) {
    const it = (0, eval)(`(function gen${serial % 3}_${serial}(n) { return (n * 7 + 1) & 0xffff; })`);
    for (let n = 0; n < 1000; n++) callers[serial % 3](via, it);
    gc();
  }
  end();
}

// Collects garbage below so many functions, each from a script of its own.
function compact(time) {
  let link = () => {
    begin();
    for (const stop = Date.now() + time; Date.now() < stop; ) gc();
    end();
  };
  for (let n = 0; n < Number(detail); n++) {
    link = require('node:vm').runInThisContext(`(inner) => function link${n}() { return inner() + 1; }`, { filename: `/link${n}.js` })(link);
  }
  link();
}

function inWorker(time) {
  return spin(time, () => 0, () => 0) + 1;
}

// (func (export "count") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
const WASM = '0061736d0100000001050160017f000302010007090105636f756e7400000a10010e000340200041016b22000d000b0b';

const steps = {
  chain,
  collect,
  compact,
  frameless,
  addon(time) {
    begin();
    require(detail)(function calledBack() { return spin(time, begin, end) + 1; });
  },
  workers(time) {
    if (!isMainThread) return inWorker(time);
    for (let n = 0; n < 2; n++) new Worker(__filename, { workerData: [step, time] }).on('online', begin).on('exit', end);
  },
  wasm(time) {
    const { count } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(WASM, 'hex'))).exports;
    const text = 'ab'.repeat(5000) + 'dc';
    begin();
    for (const stop = Date.now() + time / 2; Date.now() < stop; ) count(3e6);
    for (const stop = Date.now() + time / 2; Date.now() < stop; ) /^(a|b)*c/.test(text);
    end();
  },
  doze(time) {
    const cell = new Int32Array(new SharedArrayBuffer(4));
    begin();
    for (const stop = Date.now() + time; Date.now() < stop; ) Atomics.wait(cell, 0, 0, 2);
    end();
  },
};
steps[step](Number(milliseconds));
