// An OpenID provider on oidc-provider. Anyone may log in, and is in the group that bears their name.

import { generateKeyPairSync, sign } from "node:crypto";
import { createRequire } from "node:module";

const { Provider } = createRequire(import.meta.url)("oidc-provider");
const issuer = process.argv[2];
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "mcp"],
  clients: [
    {
      client_id: "robot",
      client_secret: "robot",
      grant_types: ["client_credentials"],
      response_types: [],
    },
    {
      client_id: "console",
      // A native client may come back to any port.
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/console/signed-in"],
      token_endpoint_auth_method: "none",
    },
  ],
  extraTokenClaims: (_, token) => ({ groups: [token.accountId ?? token.clientId] }),
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: "mcp",
        accessTokenFormat: "jwt",
      }),
    },
  },
});

// A test may ask for other claims, to get a token that the provider would never issue.
provider.use(async (context, next) => {
  await next();
  if (!context.query.claims) return;
  const [header, payload] = context.body.access_token.split(".");
  const claims = {
    ...JSON.parse(Buffer.from(payload, "base64url")),
    ...JSON.parse(context.query.claims),
  };
  const json = JSON.stringify(claims, (_, value) => value ?? undefined);
  const text = `${header}.${Buffer.from(json).toString("base64url")}`;
  context.body.access_token = `${text}.${sign("sha256", Buffer.from(text), privateKey).toString("base64url")}`;
});
provider.listen(new URL(issuer).port, "127.0.0.1");
