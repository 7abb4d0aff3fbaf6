// Logs in with TypeScript SDK 1.x, knowing only the gateway's URL and a name to type at the
// provider's pages. Prints the tools that it is shown, and the result of calling the first.

import assert from "node:assert";
import { createRequire } from "node:module";

const sdk = (path) => createRequire(import.meta.url)(`@modelcontextprotocol/sdk/${path}.js`);
const [endpoint, login] = process.argv.slice(2);
const redirectUrl = new URL("/callback", endpoint).href;

// Does what a browser and its user would, up to the redirect that carries the code.
async function browse(url, cookies = new Map(), form = undefined) {
  if (url.href.startsWith(redirectUrl))
    return url.searchParams.get("code") ?? assert.fail(url.href);
  const response = await fetch(url, {
    method: form ? "POST" : "GET",
    body: form,
    headers: { cookie: [...cookies].map((pair) => pair.join("=")).join("; ") },
    redirect: "manual",
  });
  for (const cookie of response.headers.getSetCookie()) {
    cookies.set(...cookie.split(";")[0].split("="));
  }
  const next = response.headers.get("location");
  if (next) return browse(new URL(next, url), cookies);
  const page = await response.text();
  const [, prompt] = page.match(/name="prompt" value="(\w+)"/) ?? assert.fail(page);
  return browse(url, cookies, new URLSearchParams({ prompt, login, password: "any" }));
}

const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => Object.assign(saved, { client }),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => Object.assign(saved, { tokens }),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => Object.assign(saved, { verifier }),
  redirectToAuthorization: async (url) => Object.assign(saved, { code: await browse(url) }),
};
const { StreamableHTTPClientTransport } = sdk("client/streamableHttp");
const transport = () => new StreamableHTTPClientTransport(new URL(endpoint), { authProvider });
const client = new (sdk("client/index").Client)({ name: "interop", version: "1" });

const first = transport();
await assert.rejects(client.connect(first), sdk("client/auth").UnauthorizedError);
await first.finishAuth(saved.code);
await client.connect(transport());
const tools = (await client.listTools()).tools.map((tool) => tool.name);
console.log(JSON.stringify({ tools, result: await client.callTool({ name: tools[0] }) }));
await client.close();
