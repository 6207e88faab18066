// Talks to the daemon. The session is kept in the origin's own storage, which no other port can read.

import { stored, store } from "./storage.js";
import { update } from "./state.js";

const PATIENCE = 10_000;

/** The daemon said no, so nothing was done. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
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
  try {
    return await send(path, stored("session"), options);
  } catch (error) {
    if (error.status === 401) update({ connection: "signed-out", trouble: "Your session has ended." });
    throw error;
  }
}

async function send(path, secret, options) {
  const headers = new Headers(options.headers);
  try {
    headers.set("Authorization", `Bearer ${secret}`);
  } catch {
    throw new Refusal("no token has such characters", 401);
  }
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE);
  const response = await fetch(path, { ...options, headers, signal, cache: "no-store" }).catch(unanswered);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const cause = body.error ?? `the answer was ${response.status}`;
  throw response.status >= 500 ? new NoAnswer(cause) : new Refusal(cause, response.status);
}
