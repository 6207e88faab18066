// The verdicts and kinds of loop, in the words and the order that a person sees.

export const VERDICTS = {
  escalate: "Needs you",
  stop: "Stopped",
  warn: "Warned",
  failure: "Failing",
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

/** The verdict, unless it would suggest that work goes on where a run has ended, or a check was left red. */
export function standingOf({ verdict, run, red, receipt, kind }) {
  if (run && run.state !== "running" && (verdict === "ok" || verdict === "warn")) return "ended";
  const leftRed = red && (receipt || kind === "schedule" || kind === "branch");
  return verdict === "ok" && leftRed ? "failure" : verdict;
}

export const byUrgency = (a, b) => RANKS[standingOf(a)] - RANKS[standingOf(b)] || b.active - a.active;

export const isTroubled = (verdict) => ["warn", "stop", "escalate"].includes(verdict);
