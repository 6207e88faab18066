// The verdicts and kinds of loop, in the words and the order that a person sees.

export const VERDICTS = {
  escalate: "Needs you",
  stop: "Stopped",
  warn: "Warned",
  ended: "Run ended",
  ok: "On track",
  done: "Done",
};

export const KINDS = {
  observed: "Observed",
  declared: "Declared",
  "pull-request": "Pull request",
  branch: "Branch",
  schedule: "Schedule",
};

const RANKS = Object.fromEntries(Object.keys(VERDICTS).map((verdict, rank) => [verdict, rank]));

/** The verdict, unless it would suggest that work goes on in a loop whose run has ended. */
export function standingOf({ verdict, run }) {
  return run && run.state !== "running" && (verdict === "ok" || verdict === "warn") ? "ended" : verdict;
}

export const byUrgency = (a, b) => RANKS[standingOf(a)] - RANKS[standingOf(b)] || b.active - a.active;

export const halts = (verdict) => verdict === "stop" || verdict === "escalate";

export const isTroubled = (verdict) => verdict === "warn" || halts(verdict);
