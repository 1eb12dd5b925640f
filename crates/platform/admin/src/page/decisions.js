// The lists of the latest and the slowest requests.

import { outcome, share } from "./detail.js";
import { age, byId, clipped, count, duration, empty, html, show, table } from "./dom.js";

/** Rows must not move from under the pointer or the keyboard. */
const isInUse = (id) => byId(id).querySelector("tbody:hover, a:focus-visible") != null;
const PAUSED = "paused while you are on the list";

export function showSlowest({ decisions }) {
  byId("slowest-note").textContent = isInUse("slowest") ? PAUSED : "of the last 15 minutes: streams by TTFT, then the others";
  if (isInUse("slowest")) return;
  const head = [html("th", "Request"), html("th.figure", "TTFT"), html("th.figure", "In all"), ["Cause", "Age", "Model"].map((name) => html("th", name))];
  const row = (it) => linkedRow(
    it,
    [it.end?.ttft_ms, it.end?.duration_ms ?? it.queue_ms].map((time) => html("td.figure", duration(time))),
    html("td.wraps", it.cause?.text ?? it.refusal?.message ?? "–"),
    html("td.muted", age(it.age_ms)),
    html("td", clipped(it.model || "–")),
  );
  show("slowest", decisions.length ? table(head, decisions.map(row)) : empty("No request has ended lately", "The slowest will show here, with their causes."));
}

export function showDecisions({ made, kept, decisions }) {
  if (isInUse("decisions")) {
    byId("decision-count").textContent = PAUSED;
    return;
  }
  byId("decision-count").textContent = made ? `latest ${decisions.length} · ${count(kept)} kept of ${count(made)}` : "";
  const head = [
    ["Request", "Age", "Model", "Pod"].map((name) => html("th", name)),
    html("th.figure", "Prompt", html("small", "est. tokens")),
    ["Best", "Predicted", "Actual"].map((name) => html("th.figure", name, html("small", "cached"))),
    html("th.figure", "TTFT"),
    html("th", "Outcome"),
  ];
  show("decisions", made ? table(head, decisions.map(row)) : empty("No requests yet", "Each one will show here, with the reasons for its pod."));
}

function row(decision) {
  const { estimated_tokens: estimated, end } = decision;
  return linkedRow(
    decision,
    html("td.muted", age(decision.age_ms)),
    html("td", clipped(decision.model || "–")),
    html("td", clipped(decision.picked ?? "–")),
    [
      count(estimated.prompt),
      share(estimated.best_cached, estimated.prompt),
      share(estimated.predicted_cached, estimated.prompt),
      share(end?.engine_tokens.cached, end?.engine_tokens.prompt),
      duration(end?.ttft_ms),
    ].map((figure) => html("td.figure", figure)),
    html("td", outcome(decision)),
  );
}

function linkedRow({ request_id: id, number }, ...cells) {
  const link = html("a.id", { href: `#${new URLSearchParams({ id, number })}` }, clipped(id));
  const row = html("tr.link", html("td", link), cells);
  row.onclick = () => (location.hash = link.hash);
  return row;
}
