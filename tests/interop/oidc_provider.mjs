// An OpenID provider on oidc-provider. Anyone may log in, and is in the group that bears their name.

import { generateKeyPairSync } from "node:crypto";
import { createRequire } from "node:module";

const { Provider } = createRequire(import.meta.url)("oidc-provider");
const issuer = process.argv[2];
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "mcp"],
  clients: [
    {
      client_id: "robot",
      client_secret: "robot",
      grant_types: ["client_credentials"],
      response_types: [],
    },
  ],
  extraTokenClaims: (_, token) => ({ groups: [token.accountId ?? token.clientId] }),
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt" }),
    },
  },
  formats: {
    customizers: {
      // A test may ask for other claims, to have a bad token signed with the right key.
      jwt: (context, _, { payload }) => {
        for (const [claim, value] of Object.entries(JSON.parse(context.query.claims ?? "{}"))) {
          payload[claim] = value ?? undefined;
        }
      },
    },
  },
});
provider.listen(new URL(issuer).port, "127.0.0.1");
