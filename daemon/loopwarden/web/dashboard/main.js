// Starts the page, and joins the browser's events to the state.

import { hasSession, signIn } from "./api.js";
import { patch } from "./dom.js";
import { onKey } from "./keys.js";
import { connect, disconnect } from "./live.js";
import { arrive, keepPlace, takeTicket } from "./places.js";
import { readWhatIsShown } from "./reading.js";
import { onChange, state, update } from "./state.js";
import { applyTheme } from "./theme.js";
import { frame, title } from "./views/frame.js";
import { signInPage } from "./views/sign-in.js";

function render() {
  const signedOut = state.connection === "signed-out";
  if (signedOut) keepPlace();
  readWhatIsShown();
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
  update({ connection: hasSession() ? "connecting" : "signed-out", trouble });
  arrive();
  if (hasSession() && !document.hidden) connect();
}

function navigate() {
  const ticket = takeTicket();
  if (ticket === undefined) arrive();
  else enter(ticket);
}

/** Another tab has signed in or out. */
function followOtherTab({ key }) {
  if (key !== null && !key.endsWith("session")) return;
  if (!hasSession()) location.reload();
  else if (state.connection === "signed-out") enter();
}

applyTheme();
onChange(render);
addEventListener("popstate", navigate);
addEventListener("keydown", onKey);
addEventListener("storage", followOtherTab);
// A browser has six connections for all its tabs on one host, so a hidden tab gives its own back.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) disconnect();
  else if (state.connection !== "signed-out") connect();
  update({});
});
enter(takeTicket());
