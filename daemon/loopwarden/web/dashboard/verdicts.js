// The verdicts and kinds of loop, in the words and the order that a person sees.

export const VERDICTS = {
  escalate: "Needs you",
  stop: "Stopped",
  warn: "Warned",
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

export const byUrgency = (a, b) => RANKS[a.verdict] - RANKS[b.verdict] || b.active - a.active;

export const halts = (verdict) => verdict === "stop" || verdict === "escalate";

export const isTroubled = (verdict) => verdict === "warn" || halts(verdict);
