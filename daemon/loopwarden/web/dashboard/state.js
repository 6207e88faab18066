// Everything that the page shows. The views are functions of this.

export const state = {
  /** "connecting", "live", "lost" or "signed-out"; `trouble` says why. */
  connection: "connecting",
  trouble: "",
  loaded: false,
  /** Those that need a person first. */
  loops: [],
  /** Newest first. */
  notices: [],
  limits: {},
  /** These hold `{value}` or `{error}`, once asked for. */
  inbox: {},
  daemon: {},
  sinks: {},
  schedules: {},
  agents: {},
  history: {},
  report: {},
  page: "overview",
  /** The full name of the loop that is open. */
  open: null,
  search: "",
  verdict: null,
  kind: "",
  hours: 12,
  /** How many rows each long list shows. */
  shown: {},
};

let listener = () => {};
let due = false;

export function onChange(render) {
  listener = render;
}

export function update(changes) {
  Object.assign(state, changes);
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    listener();
  });
}
