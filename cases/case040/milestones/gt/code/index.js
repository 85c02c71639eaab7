"use strict";

const NAME = /^[A-Za-z_]\w*$/;
const STEP = /(?:^|(?<!^)\.)([A-Za-z_]\w*)|\[(0|[1-9]\d{0,8})\]|\[("(?:[^"\\]|\\.)*")\]/y;

class EditError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "EditError";
    this.code = code;
  }
}

function parsePath(path) {
  const bad = () => new EditError("BAD_PATH", `not a path: ${JSON.stringify(path)}`);
  if (typeof path !== "string") throw bad();
  const steps = [];
  for (STEP.lastIndex = 0; STEP.lastIndex < path.length; ) {
    const match = STEP.exec(path);
    if (!match) throw bad();
    try {
      steps.push(match[1] ?? JSON.parse(match[2] ?? match[3]));
    } catch {
      throw bad();
    }
  }
  return steps;
}

function formatPath(steps) {
  const write = (step, i) => {
    if (typeof step === "string" && NAME.test(step)) return i ? `.${step}` : step;
    return `[${JSON.stringify(step)}]`;
  };
  return steps.map(write).join("");
}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const fits = (value, step) => (typeof step === "number" ? Array.isArray(value) : isObject(value));
const child = (value, step) => (fits(value, step) && Object.hasOwn(value, step) ? value[step] : undefined);
const follow = (doc, steps) => steps.reduce(child, doc);
const get = (doc, path) => follow(doc, parsePath(path));

function equal(a, b) {
  if (a === b) return true;
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((item, i) => equal(item, b[i]));
  if (!isObject(a) || !isObject(b)) return false;
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => equal(a[key], child(b, key)));
}

function need(condition, steps) {
  if (!condition) throw new EditError("NO_PLACE", `cannot do that at "${formatPath(steps)}"`);
}

// A computed key makes an own property even of "__proto__", which an assignment would not.
function replaced(doc, [step, ...rest], value) {
  if (step === undefined) return value;
  const inner = replaced(child(doc, step), rest, value);
  return Array.isArray(doc) ? doc.map((item, i) => (i === step ? inner : item)) : { ...doc, [step]: inner };
}

function locate(doc, steps) {
  const way = steps.slice(0, -1);
  const [parent, last] = [follow(doc, way), steps.at(-1)];
  need(steps.length > 0 && fits(parent, last), steps);
  return { way, parent, last };
}

function set(doc, steps, value) {
  const old = follow(doc, steps);
  if (old === undefined) need(typeof locate(doc, steps).last === "string", steps);
  return equal(old, value) ? doc : replaced(doc, steps, value);
}

function insert(doc, steps, value) {
  const { way, parent, last } = locate(doc, steps);
  need(Array.isArray(parent) && last <= parent.length, steps);
  return replaced(doc, way, [...parent.slice(0, last), value, ...parent.slice(last)]);
}

function remove(doc, steps) {
  const { way, parent, last } = locate(doc, steps);
  need(child(parent, last) !== undefined, steps);
  if (Array.isArray(parent)) return replaced(doc, way, parent.filter((_, i) => i !== last));
  return replaced(doc, way, Object.fromEntries(Object.entries(parent).filter(([key]) => key !== last)));
}

function move(doc, steps, from) {
  const source = parsePath(from);
  const put = typeof steps.at(-1) === "number" ? insert : set;
  return put(remove(doc, source), steps, follow(doc, source));
}

function expect(doc, steps, value) {
  if (!equal(follow(doc, steps), value)) throw new EditError("MISMATCH", `unexpected value at "${formatPath(steps)}"`);
  return doc;
}

// Each operation, with the field that it needs besides `path`.
const OPERATIONS = new Map([
  ["set", [set, "value"]],
  ["insert", [insert, "value"]],
  ["remove", [remove, "path"]],
  ["move", [move, "from"]],
  ["expect", [expect, "value"]],
]);

function apply(doc, edits) {
  return edits.reduce((current, edit, index) => {
    try {
      const [operation, field] = OPERATIONS.get(edit?.op) ?? [];
      if (!operation || edit.path === undefined || edit[field] === undefined) {
        throw new EditError("BAD_EDIT", `not an edit: ${JSON.stringify(edit)}`);
      }
      return operation(current, parsePath(edit.path), edit[field]);
    } catch (error) {
      throw Object.assign(error, { index });
    }
  }, doc);
}

class History {
  #doc;
  #limit;
  #past = [];
  #future = [];
  #depth = 0;
  #subscriptions = new Set();

  constructor(doc, { limit = 100 } = {}) {
    if (!Number.isInteger(limit) || limit < 1) throw new RangeError("limit must be a positive integer");
    this.#doc = doc;
    this.#limit = limit;
  }

  get doc() {
    return this.#doc;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  edit(edits) {
    this.group(() => (this.#doc = apply(this.#doc, edits)));
    return this.#doc;
  }

  group(fn) {
    const before = this.#doc;
    let result;
    this.#depth++;
    try {
      result = fn();
    } catch (error) {
      this.#doc = before;
      throw error;
    } finally {
      this.#depth--;
    }
    if (equal(before, this.#doc)) {
      this.#doc = before;
    } else if (this.#depth === 0) {
      if (this.#past.push(before) > this.#limit) this.#past.shift();
      this.#future = [];
      this.#announce("edit");
    }
    return result;
  }

  undo() {
    return this.#travel(this.#past, this.#future, "undo");
  }

  redo() {
    return this.#travel(this.#future, this.#past, "redo");
  }

  subscribe(listener) {
    const subscription = { listener };
    this.#subscriptions.add(subscription);
    return () => void this.#subscriptions.delete(subscription);
  }

  #travel(source, target, cause) {
    if (this.#depth > 0) throw new EditError("IN_GROUP", `cannot ${cause} inside a group`);
    if (source.length === 0) return false;
    target.push(this.#doc);
    this.#doc = source.pop();
    this.#announce(cause);
    return true;
  }

  #announce(cause) {
    for (const { listener } of [...this.#subscriptions]) listener(this.#doc, cause);
  }
}

module.exports = { parsePath, formatPath, get, apply, EditError, History };
