// Unpacks the one native variant of each package. Their launchers and install scripts, which need Node, are left out.
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const request = require(process.argv[2]);
const scratch = fs.mkdtempSync("/tmp/toolkit-");
const run = (program, ...args) => execFileSync(program, args, { cwd: scratch, stdio: ["ignore", "pipe", "inherit"] }).toString();
const npm = (...args) => run("npm", "--cache", scratch, "--loglevel=error", "--update-notifier=false", ...args).trim();

function unpack(wanted, folder) {
  const variants = JSON.parse(npm("view", wanted, "optionalDependencies", "--json") || "{}");
  // A baseline build needs no AVX2, which emulators and some virtual machines lack. A package with no musl build is static.
  const endings = [...(request.libc === "musl" ? ["-baseline-musl", "-musl"] : []), "-baseline", ""];
  const platform = request.arch === "amd64" ? "-linux-x64" : "-linux-arm64";
  const name = endings.flatMap((ending) => Object.keys(variants).filter((key) => key.endsWith(platform + ending)))[0];
  if (!name) throw new Error(`${wanted} has no native package for ${platform.slice(1)}`);
  const source = variants[name].startsWith("npm:") ? variants[name].slice(4) : `${name}@${variants[name]}`;
  fs.mkdirSync(folder, { recursive: true });
  run("tar", "-xzf", npm("pack", source).split("\n").pop(), "-C", folder, "--strip-components=1", "--no-same-owner");
}

function link(program, folder) {
  fs.chmodSync(program, 0o755);
  fs.mkdirSync(folder, { recursive: true });
  fs.symlinkSync(path.relative(folder, program), path.join(folder, path.basename(program)));
}

const find = (folder, ...tests) => run("find", folder, "-type", "f", ...tests).split("\n").filter(Boolean);

unpack(`${request.package}@${request.version}`, `${request.folder}/package`);
link(find(`${request.folder}/package`, "-name", request.command)[0], `${request.folder}/bin`);
request.extra_packages.forEach((extra, index) => {
  unpack(extra, `${request.folder}/extra/${index}`);
  find(`${request.folder}/extra/${index}/bin`).forEach((program) => link(program, `${request.folder}/libexec`));
});
run("chmod", "-R", "a+rX", request.folder);
fs.rmSync(scratch, { recursive: true });
