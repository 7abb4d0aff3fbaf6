// Runs under `npx --package SPEC`, and prints what npx would run for that package.
const assert = require("node:assert");
const fs = require("node:fs");
const path = require("node:path");

const [name, command] = process.argv.slice(2);
const env = /** @type {Record<string, string>} */ (process.env);
const isWindows = process.platform === "win32";

const programs = env.PATH.split(path.delimiter)[0];
assert.match(programs, /_npx.[0-9a-f]+.node_modules.\.bin$/, "it is not in the cache of npx");
const manifest = path.join(programs, "..", name, "package.json");
const { bin, version } = JSON.parse(fs.readFileSync(manifest, "utf8"));

// npx runs the package's only program, or else the one that is named after the package.
const hasOneProgram = typeof bin === "object" && new Set(Object.values(bin)).size === 1;
const program = command ?? path.basename(hasOneProgram ? Object.keys(bin)[0] : name);

// Without `--package`, npx prefers a global installation.
const globalPrograms = path.join(env.npm_config_global_prefix, isWindows ? "" : "bin");
const preferred = command ? [] : [name, program].map((it) => path.join(globalPrograms, it));
assert(!preferred.some((it) => fs.existsSync(it)), "it is installed globally");

// The other variables repeat npm's config, which may hold secrets, or describe the project.
const kept = [
  "NODE",
  "NODE_OPTIONS",
  "npm_command",
  "npm_config_user_agent",
  "npm_execpath",
  "npm_lifecycle_event",
  "npm_node_execpath",
];
const configs = [env.npm_config_userconfig, env.npm_config_globalconfig].filter(Boolean);
const report = {
  program: path.join(programs, isWindows ? `${program}.cmd` : program),
  version,
  path: env.PATH,
  variables: Object.fromEntries(kept.map((it) => [it, env[it]])),
  files: [manifest, ...configs, ...preferred],
};
console.log(`\n${JSON.stringify(report)}`);
