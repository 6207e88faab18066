// Written by `loopwarden install`; `loopwarden uninstall opencode` removes it.
// Passes opencode's callbacks to loopwarden and does what the reply says. To opencode any exception
// is a denial, so none but a meant one may leave this file.
import { execFile, execFileSync } from "node:child_process";

const [PROGRAM, ...ARGUMENTS] = __COMMAND__;
const GONE = __GONE__;
const UNSPENT = { tokens: 0, cost: 0, output_tokens: 0, cached_tokens: 0 };
const LIMITS = { timeout: 1900, killSignal: "SIGKILL" };

function run(payload, extra, limits) {
  let child;
  const output = new Promise((resolve) => {
    child = execFile(PROGRAM, [...ARGUMENTS, ...extra], limits, (error, text) => resolve(error ? null : text));
    child.stdin?.on("error", () => {}).end(JSON.stringify(payload));
  });
  return { child, output };
}

// Nobody waits for a handler on the bus, and `opencode run` may be about to exit.
function runBlocking(payload) {
  try {
    const options = { ...LIMITS, input: JSON.stringify(payload), stdio: ["pipe", "pipe", "ignore"] };
    return execFileSync(PROGRAM, ARGUMENTS, options).toString();
  } catch {
    return null;
  }
}

export const Loopwarden = async ({ client, directory }) => {
  const sessions = new Map();
  const headless = process.argv.includes("run");

  function stateOf(id) {
    if (!sessions.has(id)) sessions.set(id, { usage: { ...UNSPENT } });
    return sessions.get(id);
  }

  function envelope(name, id, fields) {
    const state = stateOf(id);
    const usage = state.usage;
    state.usage = { ...usage, ...UNSPENT };
    return { hook_event_name: name, directory, usage, message: state.message, ...fields };
  }

  function show(message) {
    if (headless) return console.error(message);
    client.tui.showToast({ body: { message, variant: "warning", duration: 15000 } }).catch(() => {});
  }

  function say(id, text) {
    // Without these, the message would switch the session to the default agent and model.
    const { agent, model } = stateOf(id);
    return { path: { id }, body: { agent, model, parts: [{ type: "text", text }] } };
  }

  function append(output, text) {
    if (Array.isArray(output.parts)) {
      const last = output.parts.findLast((part) => part.type === "text");
      if (last) output.parts.push({ ...last, id: `${last.id}w`, text, synthetic: true });
    } else if (Array.isArray(output.content)) {
      output.content.push({ type: "text", text });
    } else {
      output.output += `\n\n${text}`;
    }
  }

  async function call(name, input, output) {
    const id = input.sessionID;
    let reply = {};
    try {
      reply = JSON.parse((await run(envelope(name, id, { input, output }), [], LIMITS).output) || "{}");
      if (reply.show) show(reply.show);
      if (reply.append) append(output, reply.append);
      if (reply.prompt) {
        const { path, body } = say(id, reply.prompt);
        const state = stateOf(id);
        state.saying = true;
        await client.session.prompt({ path, body: { ...body, noReply: true } }).finally(() => (state.saying = false));
      }
      if (reply.abort) await client.session.abort({ path: { id } });
    } catch {}
    if (reply.throw) throw new Error(reply.throw);
  }

  function tell(name, id, event) {
    const text = runBlocking(envelope(name, id, { event }));
    const starts = name === "session.created" || name === "session.resumed";
    const reply = text === null ? { show: starts && GONE } : JSON.parse(text || "{}");
    stateOf(id).known = true;
    if (reply.show) show(reply.show);
    if (reply.abort) client.session.abort({ path: { id } }).catch(() => {});
  }

  async function waitToBeWoken(id, event) {
    const state = stateOf(id);
    state.waiter?.kill();
    const { child, output } = run({ hook_event_name: event.type, directory, event }, ["--wait"], {});
    state.waiter = child;
    const text = await output;
    if (text) await client.session.promptAsync(say(id, text));
  }

  function onPart(id, part, event) {
    const state = stateOf(id);
    if (part.type === "tool" && part.state.status === "error") {
      tell(event.type, id, event);
    } else if (part.type === "step-finish") {
      const { input, output, reasoning, cache } = part.tokens;
      const spent = input + output + reasoning + cache.write;
      state.usage.tokens += spent;
      state.usage.cost += part.cost;
      state.usage.output_tokens += output + reasoning;
      state.usage.cached_tokens += cache.read;
      state.usage.context = spent + cache.read;
      if (part.reason === "stop" && !state.usesTools && part.messageID !== state.summary) {
        tell("step.finished", id, event);
      }
      state.usesTools = false;
    }
  }

  async function onEvent(event) {
    const { sessionID: id, part, info } = event.properties;
    if (event.type === "message.part.updated") {
      onPart(part.sessionID, part, event);
    } else if (event.type === "message.updated" && info.summary === true) {
      stateOf(info.sessionID).summary = info.id;
    } else if (event.type === "message.updated" && info.role === "assistant" && !info.time?.completed) {
      // Each response of the model is one message, announced before the model is asked.
      stateOf(info.sessionID).message = info.id;
      stateOf(info.sessionID).usage.model = info.modelID;
    } else if (event.type === "session.created") {
      stateOf(id).child = Boolean(info.parentID);
      tell(event.type, id, event);
    } else if (event.type === "session.deleted") {
      tell(event.type, id, event);
      sessions.delete(id);
    } else if (event.type === "session.idle") {
      tell(event.type, id, event);
      if (!headless && !stateOf(id).child) await waitToBeWoken(id, event);
    }
  }

  return {
    "chat.params": async (input) => {
      // Titles are written by a smaller model, with another window.
      const state = stateOf(input.sessionID);
      if (input.model?.id === state.model?.modelID) state.usage.window = input.model?.limit?.context;
    },
    "chat.message": async (input, output) => {
      const id = input.sessionID;
      const state = stateOf(id);
      Object.assign(state, { agent: output.message?.agent, model: output.message?.model });
      if (state.saying) return;
      try {
        if (!state.known) tell("session.resumed", id, { properties: { sessionID: id } });
      } catch {}
      await call("chat.message", input, output);
    },
    "tool.execute.before": (input, output) => {
      stateOf(input.sessionID).usesTools = true;
      return call("tool.execute.before", input, output);
    },
    "tool.execute.after": (input, output) => call("tool.execute.after", input, output),
    "experimental.text.complete": async (input, output) => {
      const state = stateOf(input.sessionID);
      if (!state.usesTools && input.messageID !== state.summary) {
        await call("experimental.text.complete", input, output);
      }
    },
    event: ({ event }) => onEvent(event).catch(() => {}),
  };
};
