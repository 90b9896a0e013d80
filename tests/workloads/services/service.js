// service.js SECONDS: answers made-up requests with the standard library.
'use strict';
const { deepStrictEqual } = require('node:assert');
const { createHash } = require('node:crypto');
const querystring = require('node:querystring');
const util = require('node:util');
const zlib = require('node:zlib');

const orders = Array.from({ length: 300 }, (_, id) => ({ id, name: `order ${id * 7919}`, items: [id, { size: id % 7 }] }));

function view0() {
  const text = JSON.stringify(orders);
  deepStrictEqual(JSON.parse(text), orders);
  return zlib.gzipSync(text).length;
}

function view1() {
  return util.inspect(orders, { depth: 4, maxArrayLength: null }).length;
}

function view2() {
  const links = orders.map((order) => new URL(`http://shop/?${querystring.stringify(order)}`).href);
  return createHash('sha256').update(links.sort().join().replace(/\d+/g, (digits) => digits * 2)).digest().length;
}

function route0() { return view0() + 1; }
function route1() { return view1() + 1; }
function route2() { return view2() + 1; }

const end = Date.now() + 1000 * process.argv[2];
(function serve() {
  for (const route of [route0, route1, route2]) route();
  if (Date.now() < end) setImmediate(serve);
})();
