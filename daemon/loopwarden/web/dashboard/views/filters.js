// The switches that change what every page covers. Their state is in the address.

import { h } from "../dom.js";
import { PERIODS, narrow, period } from "../places.js";
import { state } from "../state.js";

export function periodSwitch() {
  return h(
    "div.segments",
    { role: "group", "aria-label": "Period" },
    Object.entries(PERIODS).map(([each, text]) =>
      h(
        "button",
        { "aria-pressed": String(period() === each), onclick: () => narrow({ period: each }) },
        text,
      ),
    ),
  );
}

export function mineSwitch() {
  const onclick = () => narrow({ mine: !state.mine });
  return h("button.mine", { "aria-pressed": String(state.mine), title: "Only my loops", onclick }, "Mine");
}
