// Starts the page, and joins the browser's events to the state.

import { hasSession, signIn } from "./api.js";
import { patch } from "./dom.js";
import { onKey } from "./keys.js";
import { connect, disconnect } from "./live.js";
import { place, takeTicket } from "./places.js";
import { refreshHealth, refreshInbox, refreshOpenLoop } from "./reading.js";
import { onChange, state, update } from "./state.js";
import { applyTheme } from "./theme.js";
import { frame, title } from "./views/frame.js";
import { signInPage } from "./views/sign-in.js";

const POLL = 15_000;

function render() {
  const signedOut = state.connection === "signed-out";
  patch(document.getElementById("app"), signedOut ? signInPage() : frame());
  document.title = signedOut ? "loopwarden" : title();
}

async function enter(ticket) {
  let trouble = "";
  if (ticket !== undefined) {
    await signIn(ticket).catch((error) => {
      trouble = error.status === 401 ? "This link has expired." : `Could not sign in: ${error.message}.`;
    });
  }
  update({ ...place(), connection: hasSession() ? "connecting" : "signed-out", trouble });
  if (hasSession() && !document.hidden) connect();
}

function navigate() {
  const ticket = takeTicket();
  if (ticket !== undefined) return enter(ticket);
  update({ ...place(), history: {}, report: {}, shown: { loops: state.shown.loops } });
  scrollTo(0, 0);
  if (state.connection === "signed-out") return;
  if (state.open) refreshOpenLoop();
  if (state.page === "health") refreshHealth();
  if (state.page === "inbox") refreshInbox();
}

applyTheme();
onChange(render);
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
// Another tab signed out.
addEventListener("storage", () => hasSession() || location.reload());
// A browser has six connections for all its tabs on one host, so a hidden tab gives its own back.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) disconnect();
  else if (state.connection !== "signed-out") connect();
});
setInterval(() => {
  if (document.hidden || state.connection !== "live") return;
  refreshHealth();
  refreshInbox();
}, POLL);
enter(takeTicket());
