// Runs oidc-provider on loopback, for the tests. It prints a line for each token that it issues.
//
// Arguments: the port, a port for the same server under TLS, and the folder with the keys and the TLS certificate.

import { createPublicKey, generateKeyPairSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { join } from 'node:path';
import Provider from 'oidc-provider';

const [port, tlsPort, folder] = process.argv.slice(2);

/** @param {string} name */
const read = (name) => readFileSync(join(folder, name), 'utf8');

/** @param {string} id @param {object} authentication */
const client = (id, authentication) => ({
  client_id: id,
  grant_types: ['client_credentials'],
  redirect_uris: [],
  response_types: [],
  ...authentication,
});

/** @param {string} keyFile */
const byAssertion = (keyFile) => ({
  token_endpoint_auth_method: 'private_key_jwt',
  jwks: { keys: [{ ...createPublicKey(read(keyFile)).export({ format: 'jwk' }), kid: 'first' }] },
});

const signingKey = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [signingKey] },
  clients: [
    client('billing', { client_secret: 'Hunter2' }),
    client('escaped', { client_secret: 'Hunter2+%' }),
    client('brief', { client_secret: 'Hunter2' }),
    client('rsa', byAssertion('rsa.key')),
    client('ec', byAssertion('ec.key')),
  ],
  ttl: { ClientCredentials: (_context, _token, { clientId }) => (clientId === 'brief' ? 6 : 3600) },
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    resourceIndicators: {
      defaultResource: () => 'urn:kafka',
      getResourceServerInfo: () => ({ audience: 'kafka', scope: 'kafka', accessTokenFormat: 'jwt' }),
    },
  },
});
provider.on('client_credentials.issued', (token) => console.error(`issued to ${token.clientId}`));

http.createServer(provider.callback()).listen(Number(port), '127.0.0.1', () => {
  const identity = { key: read('server.key'), cert: read('server.pem') };
  https.createServer(identity, provider.callback()).listen(Number(tlsPort), '127.0.0.1', () => console.error('ready'));
});
