#!/usr/bin/env node
// A server without dependencies that reports how it was started. It counts the starts in which it
// was called in a file beside its code.
const fs = require("node:fs");

function report() {
  fs.appendFileSync(`${__filename}.starts`, ".");
  return {
    version: "VERSION",
    file: __filename,
    starts: fs.statSync(`${__filename}.starts`).size,
    parent: fs.readFileSync(`/proc/${process.ppid}/comm`, "utf8").trim(),
    args: process.argv.slice(2),
    cwd: process.cwd(),
    env: process.env,
  };
}

const results = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "reporter", version: "VERSION" },
  }),
  "tools/list": () => ({ tools: [{ name: "report", inputSchema: { type: "object" } }] }),
  "tools/call": () => ({ content: [{ type: "text", text: JSON.stringify(report()) }] }),
};

const lines = require("node:readline").createInterface({ input: process.stdin });
lines.on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const error = { code: -32601, message: "unknown method" };
  const reply = method in results ? { result: results[method]() } : { error };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
