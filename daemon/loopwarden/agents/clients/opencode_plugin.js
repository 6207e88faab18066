// Written by `loopwarden install`; `loopwarden uninstall opencode` removes it.
// Passes opencode's callbacks to loopwarden and does what the reply says. To opencode any exception
// is a denial, so none but a meant one may leave this file. opencode 1 calls `server`, and opencode 2 `setup`.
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

function track(directory) {
  const sessions = new Map();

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

  function spend(id, { tokens: { input, output, reasoning, cache }, cost }) {
    const { usage } = stateOf(id);
    const spent = input + output + reasoning + cache.write;
    usage.tokens += spent;
    usage.cost += cost;
    usage.output_tokens += output + reasoning;
    usage.cached_tokens += cache.read;
    usage.context = spent + cache.read;
  }

  // Resolves to the text that wakes the session, or to nothing.
  function waitForNotice(id, event) {
    const state = stateOf(id);
    state.waiter?.kill();
    const { child, output } = run({ hook_event_name: "session.idle", directory, event }, ["--wait"], {});
    state.waiter = child;
    return output;
  }

  return { sessions, stateOf, envelope, spend, waitForNotice };
}

export const Loopwarden = async ({ client, directory }) => {
  const { sessions, stateOf, envelope, spend, waitForNotice } = track(directory);
  const headless = process.argv.includes("run");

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
    const text = await waitForNotice(id, event);
    if (text) await client.session.promptAsync(say(id, text));
  }

  function onPart(id, part, event) {
    const state = stateOf(id);
    if (part.type === "tool" && part.state.status === "error") {
      tell(event.type, id, event);
    } else if (part.type === "step-finish") {
      spend(id, part);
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

// opencode 2. Its callbacks are sent in the shape of version 1, wherever that has one.
async function setup({ location, session, tool, model, event: bus }) {
  if (!tool?.hook || !session?.hook) return;
  const { sessions, stateOf, envelope, spend, waitForNotice } = track(location.directory);
  const textOf = (parts) => (Array.isArray(parts) ? parts.map((part) => part.text ?? "").join("") : parts);

  async function ask(name, id, fields) {
    const text = await run(envelope(name, id, fields), [], LIMITS).output;
    const reply = text === null ? { show: name === "session.created" && GONE } : JSON.parse(text || "{}");
    // A message would keep a running session going. So the text goes with a refusal, or waits for the end.
    if (reply.show && !reply.prompt && name !== "session.created") stateOf(id).toShow = reply.show;
    return reply;
  }

  // A server has no screen, but a message that does not resume the session is shown in its history.
  async function show(sessionID, text) {
    if (text) await session.synthetic({ sessionID, text, description: text, resume: false });
  }

  function tell(name, sessionID, properties) {
    return ask(name, sessionID, { event: { properties: { ...properties, sessionID } } });
  }

  // The handler returns loopwarden's reply. Its own errors are swallowed.
  function hook(domain, name, handler) {
    return domain.hook(name, async (event) => {
      let reply = {};
      try {
        reply = await handler(event);
        const { sessionID } = event;
        if (reply.prompt) await session.synthetic({ sessionID, text: reply.prompt, description: reply.show });
        if (reply.abort) await session.interrupt({ sessionID });
      } catch {}
      if (reply.throw) throw new Error(reply.throw);
    });
  }

  await hook(session, "prompt", async (event) => {
    const { sessionID, messageID, prompt } = event;
    const state = stateOf(sessionID);
    if (!state.known) {
      const { parentID } = await session.get({ sessionID });
      Object.assign(state, { known: true, child: Boolean(parentID) });
      await show(sessionID, (await tell("session.created", sessionID, { info: { parentID } })).show);
    }
    const output = { message: { id: messageID }, parts: [{ text: prompt.text }] };
    const reply = await ask("chat.message", sessionID, { input: { sessionID }, output });
    if (reply.append) prompt.text += `\n\n${reply.append}`;
    return reply;
  });

  await hook(tool, "execute.before", ({ tool, sessionID, messageID, id: callID, input: args }) => {
    stateOf(sessionID).message = messageID;
    return ask("tool.execute.before", sessionID, { input: { tool, sessionID, callID }, output: { args } });
  });

  await hook(tool, "execute.after", async (event) => {
    const { tool, sessionID, id: callID, input: args, result, error } = event;
    const { output, status, shellID } = result?.output ?? {};
    const ended = { output, content: result?.content, metadata: result?.metadata, error: error?.message };
    const fields = { input: { tool, sessionID, callID, args }, output: ended };
    if (status === "running") ended.job = shellID;
    const reply = await ask("tool.execute.after", sessionID, fields);
    if (!reply.append || reply.abort) return reply;
    if (!Array.isArray(result?.content)) return { prompt: reply.append };
    event.result = { ...result, content: [...result.content, { type: "text", text: reply.append }] };
    return reply;
  });

  await hook(session, "experimental.idle", async ({ sessionID, background }) => {
    const last = (await session.context({ sessionID })).findLast((message) => message.type === "assistant");
    const text = textOf(last?.content.filter((part) => part.type === "text"));
    const input = { sessionID, messageID: last?.id, background };
    return ask("session.finishing", sessionID, { input, output: { text } });
  });

  async function rest(sessionID, state) {
    const text = state.toShow;
    state.toShow = null;
    await show(sessionID, text);
    const notice = await waitForNotice(sessionID, { properties: { sessionID } });
    if (notice) await session.synthetic({ sessionID, text: notice });
  }

  async function onEvent({ type, data }) {
    // The bus also carries the sessions of other folders.
    const state = sessions.get(data?.sessionID);
    if (!state) return;
    const { sessionID, item } = data;
    if (type === "session.step.ended") {
      spend(sessionID, data);
    } else if (type === "session.step.started" && state.model !== data.model.id) {
      state.model = data.model.id;
      const isInUse = (each) => each.id === data.model.id && each.providerID === data.model.providerID;
      state.usage.window = (await model.list()).data.find(isInUse)?.limit?.context;
    } else if (type === "session.inbox.enqueued" && item.payload?.metadata?.source === "shell") {
      const text = item.payload.text.replace(/^<shell .*>\n|(\n+Exited with code \d+)?\n<\/shell>$/g, "");
      await tell("shell.ended", sessionID, { ...item.payload.metadata, text });
    } else if (/^session\.execution\.(succeeded|interrupted|failed)$/.test(type) && !state.child) {
      await rest(sessionID, state);
    } else if (type === "session.deleted") {
      await tell(type, sessionID);
      sessions.delete(sessionID);
    }
  }

  const stopped = new AbortController();
  (async () => {
    for await (const event of bus.subscribe({ signal: stopped.signal })) onEvent(event).catch(() => {});
  })().catch(() => {});
  return () => {
    stopped.abort();
    for (const state of sessions.values()) state.waiter?.kill();
  };
}

export default { id: "loopwarden", server: Loopwarden, setup };
