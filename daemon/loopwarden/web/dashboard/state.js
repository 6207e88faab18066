// Everything that the page shows. The views are functions of this.

export const state = {
  /** "connecting", "live", "lost" or "signed-out"; `trouble` says why. */
  connection: "connecting",
  trouble: "",
  loaded: false,
  /** When the loops and notices were last known to be current. */
  lastLive: null,
  /** Those that need a person first. */
  loops: [],
  /** Newest first. */
  notices: [],
  limits: {},
  /** How many rows each long list shows. */
  shown: {},

  // What the address says. Only places.js changes these.
  page: "overview",
  /** The name of a loop as the address gives it, which may be a short one. */
  asked: null,
  search: "",
  verdict: "",
  kind: "",
  mine: false,
  period: "",

  /** The full name of the loop that is open. */
  open: null,
  // reading.js adds a `{value, error}` for each thing that it reads. With an error, the value is out of date.
};

export const visibleLoops = () => (state.mine ? state.loops.filter((loop) => loop.mine) : state.loops);

/** True if this was read, and the daemon has not been out of reach since. */
export const isCurrent = ({ value, error }) => Boolean(value) && !error && state.connection !== "connecting";

let listener = () => {};
let drawing = null;

export function onChange(render) {
  listener = render;
}

/** Resolves once the page shows the changes. */
export function update(changes) {
  Object.assign(state, changes);
  drawing ??= Promise.resolve().then(() => {
    drawing = null;
    listener();
  });
  return drawing;
}
