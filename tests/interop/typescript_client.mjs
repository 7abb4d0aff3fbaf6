// A client on TypeScript SDK 1.x. Reads an endpoint and steps, each a method of the SDK's client
// with its parameters, and prints for each step what arrived: progress, questions, then the reply.

import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

// Unlike import, require finds packages through NODE_PATH.
const sdk = (path) => createRequire(import.meta.url)(`@modelcontextprotocol/sdk/${path}.js`);
const types = sdk("types");
const { endpoint, steps, capabilities } = await json(process.stdin);

function transportTo(endpoint) {
  if (Array.isArray(endpoint)) {
    const [command, ...args] = endpoint;
    return new (sdk("client/stdio").StdioClientTransport)({ command, args });
  }
  return endpoint.endsWith("/sse")
    ? new (sdk("client/sse").SSEClientTransport)(new URL(endpoint))
    : new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(endpoint));
}

const answers = {
  elicitation: [types.ElicitRequestSchema, { action: "accept", content: { name: "Ada" } }],
  roots: [types.ListRootsRequestSchema, { roots: [{ uri: "file:///project", name: "project" }] }],
  sampling: [
    types.CreateMessageRequestSchema,
    { model: "none", role: "assistant", content: { type: "text", text: "Forty-two." } },
  ],
};

const client = new (sdk("client/index").Client)(
  { name: "interop", version: "1" },
  { capabilities },
);
for (const capability of Object.keys(capabilities)) {
  const [request, answer] = answers[capability];
  client.setRequestHandler(request, () => answer);
}
const transport = transportTo(endpoint);
await client.connect(transport);

// Listen on the transport, because the SDK drops the fields that it does not know. Other messages,
// such as logs, come at times of the server's choosing and belong to no step.
const partOfStep = ["notifications/progress", "elicitation/create", "sampling/createMessage"];
const transcripts = [];
const deliver = transport.onmessage;
transport.onmessage = (message, extra) => {
  const { jsonrpc: _version, id: _id, ...body } = structuredClone(message);
  if (!body.method || partOfStep.includes(body.method)) transcripts.at(-1).push(body);
  deliver(message, extra);
};

for (const [method, params] of steps) {
  transcripts.push([]);
  await client[method](params).catch((error) => {
    // The server's errors are in the transcript. Any other is the SDK rejecting a reply.
    if (!transcripts.at(-1).at(-1)?.error) throw error;
  });
}
console.log(JSON.stringify(transcripts));
await client.close();
