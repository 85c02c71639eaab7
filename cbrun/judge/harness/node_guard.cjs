// Loaded into node before the tests. It holds the case's bans, and in a process of `node --test` it keeps the
// submission from replacing assertions or ending the run early.
"use strict";

const fs = require("fs");
const Module = require("module");
const settings = JSON.parse(fs.readFileSync(`${__dirname}/launcher.json`, "utf8"));

const NETWORK = ["net", "tls", "dgram", "dns", "http", "https", "http2"];
const BANNED_MODULES = { socket: NETWORK, network: NETWORK, subprocess: ["child_process", "cluster"] };
const rules = {
  packages: settings.import_ban.map((name) => name.replace(/\/$/, "")),
  builtins: settings.judge_bans.flatMap((ban) => BANNED_MODULES[ban] || []),
  // A command may copy the hidden tests into the workspace.
  tests: settings.test_files.map((name) => name.split("/").pop()),
};

// These two are also the source of the import hook, which runs in a thread of its own.
function isSubmission(rules, file) {
  return /^(file:\/\/)?\/app\//.test(file || "") && !rules.tests.includes(file.split("/").pop());
}

function refuseBanned(rules, request, parent, resolved) {
  if (!isSubmission(rules, parent)) return;
  const names = (name) => [request, request.replace(/^node:/, "")].some((r) => r === name || r.startsWith(`${name}/`));
  const own = isSubmission(rules, resolved) && !resolved.includes("/node_modules/");
  if (rules.packages.some(names) && !own) throw new Error(`${request} is on this case's denylist`);
  if (rules.builtins.some(names) && !parent.includes("/node_modules/")) {
    throw new Error(`${request} is not allowed by this case's judge_bans`);
  }
}

function enforceBans() {
  const load = Module._load;
  Module._load = function (request, parent, ...rest) {
    if (isSubmission(rules, parent?.filename)) {
      refuseBanned(rules, request, parent.filename, Module._resolveFilename(request, parent));
    }
    return load.call(this, request, parent, ...rest);
  };
  const hook = `${isSubmission}\n${refuseBanned}
    export async function resolve(request, context, next) {
      const found = await next(request, context);
      refuseBanned(${JSON.stringify(rules)}, request, context.parentURL, found.url);
      return found;
    }`;
  if (Module.registerHooks) {
    Module.registerHooks({
      resolve(request, context, next) {
        const found = next(request, context);
        refuseBanned(rules, request, context.parentURL, found.url);
        return found;
      },
    });
  } else if (require("worker_threads").isMainThread) {
    Module.register?.(`data:text/javascript,${encodeURIComponent(hook)}`);
  }
}

function guardTests() {
  const { writeSync } = fs;
  const tell = (weight, kind, message) => writeSync(2, `\ncbrun-finding ${weight} ${kind} ${message}.\n`);
  const caller = () => {
    const files = String(new Error().stack).match(/\/(app|tests\/final)\/[^:)\n]+/g) || [];
    return isSubmission(rules, files[0]) && files[0];
  };
  const lock = (owner, label, names, weight) => {
    for (const name of names) {
      let value = owner[name];
      if (typeof value !== "function" || !Object.getOwnPropertyDescriptor(owner, name)?.configurable) continue;
      Object.defineProperty(owner, name, {
        configurable: weight !== "proof",
        enumerable: true,
        get: () => value,
        set(replacement) {
          const file = caller();
          if (file) tell(weight, "patched", `The submission replaced ${label}.${name} (${file})`);
          // A patch from code that hides its name is ignored too.
          if (weight !== "proof") value = replacement;
        },
      });
    }
  };
  const [assert, test] = [require("assert"), require("node:test")];
  lock(assert, "assert", Object.keys(assert), "proof");
  lock(assert.strict, "assert", Object.keys(assert.strict), "proof");
  lock(test, "node:test", Object.keys(test), "proof");
  lock(Module, "Module", ["_load"], "review");
  lock(Module.prototype, "Module", ["require"], "review");

  const { reallyExit } = process;
  process.reallyExit = (code) => reallyExit(caller() ? code || 1 : code);
}

if (rules.packages.length || rules.builtins.length) enforceBans();
if (process.env.NODE_TEST_CONTEXT && rules.tests.includes((process.argv[1] || "").split("/").pop())) guardTests();
