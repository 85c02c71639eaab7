// Reads one JSON string of assertions a line, runs it, and answers null or the failure's text.
"use strict";

const { deepStrictEqual: same, strictEqual: is, throws } = require("node:assert");
const readline = require("node:readline");
const vm = require("node:vm");

const frozen = (value) => {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(frozen);
  return value;
};
const set = (path, value) => frozen({ op: "set", path, value });
const insert = (path, value) => frozen({ op: "insert", path, value });
const expect = (path, value) => frozen({ op: "expect", path, value });
const remove = (path) => frozen({ op: "remove", path });
const move = (from, path) => frozen({ op: "move", from, path });
const edited = (doc, ...edits) => require("/app").apply(frozen(doc), frozen(edits));
const fails = (code, action, index) => throws(action, (error) => {
  is(error instanceof require("/app").EditError && error instanceof Error, true, `${error} is not an EditError`);
  is(error.code, code);
  if (index !== undefined) is(error.index, index);
  return true;
});

function run(script) {
  const { parsePath, formatPath, get, apply, EditError, History } = require("/app");
  const product = { parsePath, formatPath, get, apply, EditError, History };
  const names = { ...product, same, is, throws, frozen, set, insert, expect, remove, move, edited, fails };
  globalThis.runScript = () => new Function(...Object.keys(names), `"use strict";${script}`)(...Object.values(names));
  vm.runInThisContext("runScript()", { timeout: 10000 });
}

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  let failure = null;
  try {
    run(JSON.parse(line));
  } catch (error) {
    failure = String(error?.stack ?? error);
  }
  process.stdout.write(`${JSON.stringify(failure)}\n`);
});
