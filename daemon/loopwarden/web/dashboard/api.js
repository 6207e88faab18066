// Talks to the daemon. The session is kept in the origin's own storage, which no other port can read.

import { stored, store } from "./storage.js";
import { update } from "./state.js";

/** A person waits for an action's answer, while a large store may take its time over a question. */
const PATIENCE = { POST: 10_000, GET: 30_000 };

/** Makes this tab's session anew after a restart. It is never stored, and never sent. */
let sessionKey = null;

/** The daemon said no, so nothing was done. */
export class Refusal extends Error {
  constructor(message, status, nonce) {
    super(message);
    this.status = status;
    this.nonce = nonce;
  }
}

/** No answer came, or the daemon failed half way. What was asked may have been done, or may yet be. */
export class NoAnswer extends Error {}

function unanswered() {
  throw new NoAnswer("the daemon does not answer");
}

export const hasSession = () => Boolean(stored("session"));

/** `secret` is a link's ticket, or the token itself. Neither is kept. */
export async function signIn(secret) {
  const response = await send("v1/dashboard/session", secret, { method: "POST" });
  store("session", (await response.json().catch(unanswered)).session);
  store("place", null);
}

/** Gets ready for a restart of the daemon, while the session still works. */
export async function fetchSessionKey(signal) {
  sessionKey = await (await request("v1/dashboard/key", { signal })).json();
}

export async function get(path, query = {}) {
  return (await request(`${path}?${new URLSearchParams(query)}`)).json().catch(unanswered);
}

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  return response.json().catch(unanswered);
}

/** Server-sent events as `[name, value]`. EventSource cannot send a header, so they are read here. */
export async function* events(path, signal) {
  const response = await request(path, { headers: { Accept: "text/event-stream" }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const messages = (rest + chunk.value).split("\n\n");
    rest = messages.pop();
    for (const message of messages) {
      const [name, data] = message.split("\n");
      yield [name.slice("event: ".length), JSON.parse(data.slice("data: ".length))];
    }
  }
}

async function request(path, options = {}) {
  const session = stored("session");
  try {
    return await send(path, session, options).catch(async (error) => {
      if (!(session && error.nonce && sessionKey?.key)) throw error;
      const renewed = await sessionFor(error.nonce);
      const response = await send(path, renewed, options);
      if (stored("session") === session) store("session", renewed);
      return response;
    });
  } catch (error) {
    if (error.status === 401) update({ connection: "signed-out", trouble: "Your session has ended." });
    throw error;
  }
}

/** The session that only the daemon's process with this nonce accepts, as web/app.py makes it. */
async function sessionFor(nonce) {
  const bytes = (text) => new TextEncoder().encode(text);
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", bytes(sessionKey.key), hmac, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign(hmac, key, bytes(nonce)), 0, 20);
  return `${sessionKey.expiry}.${Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

async function send(path, secret, options) {
  const headers = new Headers(options.headers);
  try {
    headers.set("Authorization", `Bearer ${secret}`);
  } catch {
    throw new Refusal("no token has such characters", 401);
  }
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE[options.method ?? "GET"]);
  const response = await fetch(path, { ...options, headers, signal, cache: "no-store" }).catch(unanswered);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const cause = body.error ?? `the answer was ${response.status}`;
  if (response.status >= 500) throw new NoAnswer(cause);
  const nonce = response.headers.get("WWW-Authenticate")?.match(/nonce="(\w+)"/)?.[1];
  throw new Refusal(cause, response.status, nonce);
}
