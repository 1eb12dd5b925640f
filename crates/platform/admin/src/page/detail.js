// The request that the address's fragment names.

import { badge, byId, clipped, clock, count, duration, empty, fetchJson, html, meter, percent, score, show, table, tile } from "./dom.js";

const TOP_CANDIDATES = 20;
const dialog = document.querySelector("dialog");

/** The parts of a request's time, each with its name and its tone. */
const PARTS = {
  receiving_ms: ["receiving", "plain"],
  queue_ms: ["Warmlane's queue", "warm"],
  failed_attempts_ms: ["failed attempts", "bad"],
  prefill_ms: ["engine's queue and prefill", "cool"],
  decoding_ms: ["decoding", "good"],
  engine_ms: ["in the engine", "cool"],
};

export const share = (part, whole) => percent(part == null || !whole ? null : part / whole);

export function outcome({ state, refusal, end }) {
  if (state === "waiting") return badge("warm", "waiting in Warmlane's queue");
  if (state === "abandoned") return badge("plain", "left before it had a pod");
  if (refusal) return badge("bad", `refused ${refusal.status}`);
  if (!end) return badge("cool", "in flight");
  return badge({ completed: "good", engine_error: "bad" }[end.outcome] ?? "plain", end.outcome.replace("_", " "));
}

/** The fragment whose decision can no longer change, and so is not fetched again. */
let settled = null;
let shown = null;
let shownDecision = null;
let candidateLimit = TOP_CANDIDATES;

export async function showDetail() {
  const query = location.hash.slice(1);
  if (!query) return dialog.close();
  if (query === settled) return;
  const decision = await fetchJson(`decision?${query}`).catch((error) => ({ error }));
  if (query !== location.hash.slice(1)) return;
  if (decision.error?.isAbsent || ["ended", "refused", "abandoned"].includes(decision.state)) settled = query;
  // A decision that ages out of the journal stays open for whoever is reading it.
  if (decision.error && shown === query && dialog.open) return;
  [shown, shownDecision] = [query, decision];
  show("detail", decision.error ? empty("Nothing to show", decision.error.message) : detail(decision));
  if (!dialog.open) dialog.showModal();
}

function detail(decision) {
  const { estimated_tokens: estimated, end, refusal, others_with_id: others } = decision;
  const engine = end?.engine_tokens;
  const fact = (name, ...value) => [html("dt", name), html("dd", value)];
  const ofEstimate = (tokens) => [count(tokens), tokens == null ? "no prediction" : `${share(tokens, estimated.prompt)} of ${count(estimated.prompt)} estimated tokens`];
  return [
    decision.cause && [html("p.cause", decision.cause.text), timeBar(decision.time)],
    html(
      "dl",
      fact("Request", html("bdi.id", decision.request_id), html("span.muted", `came at ${clock(decision.age_ms)}`), others > 0 && badge("plain", `${others} more with this id`)),
      fact("Model", html("bdi", decision.model || "none"), html("span.muted", `${decision.api} API`)),
      decision.served_model != null && fact("Pods of", html("bdi", decision.served_model)),
      ...decision.failed_attempts.map((it) => fact("Failed", `${it.endpoint}: ${it.failure} after ${duration(it.after_ms)}, then a ${it.next}`)),
      decision.queue_ms != null && fact("Waited", duration(decision.queue_ms)),
      refusal && fact("Refused", refusal.message),
      decision.picked && fact("Picked", html("strong", decision.picked)),
      end && end.served_by !== decision.picked && fact("Served by", end.served_by ?? "another pod"),
      fact("Outcome", outcome(decision), end && html("span.muted", `status ${end.status ?? "–"} · TTFT ${duration(end.ttft_ms)} · ${duration(end.duration_ms)} in all`)),
      ...decision.cache_misses.map((it) => fact("Not cached", `${count(it.estimated_tokens)} tokens: ${it.text}`)),
    ),
    html(
      "div.tiles",
      tile("Best available cache", ...ofEstimate(estimated.best_cached)),
      tile("Predicted on the pick", ...ofEstimate(estimated.predicted_cached)),
      tile("Actually cached", count(engine?.cached), engine?.cached == null ? (end ? "not reported by the engine" : "no answer has ended") : `${share(engine.cached, engine.prompt)} of ${count(engine.prompt)} engine tokens`),
    ),
    html("p.muted", "An estimated token is 4 bytes of the prompt. The engine counts its own, so compare shares, not counts."),
    decision.profiles.map(ranking),
  ];
}

function timeBar(time) {
  const parts = Object.entries(PARTS).filter(([key]) => time[key] >= 0.5 || key === "queue_ms");
  const piece = ([key, [, tone]]) => {
    const element = html(`i.${tone}`);
    element.style.flexGrow = time[key];
    return element;
  };
  const label = ([key, [name, tone]]) => html("span", html(`i.${tone}`), `${name} ${duration(time[key])}`);
  return html("div", html("div.split", parts.map(piece)), html("div.legend", parts.map(label)));
}

/** What the costs of the scorer in this `column` are made of, if it says. */
function terms(scorer, column, candidates) {
  const row = ({ endpoint, pick, terms: { [column]: seconds } }) => html(
    pick === 0 ? "tr.picked" : "tr",
    html("td", clipped(endpoint)),
    seconds.map((value) => html("td.figure", score(value))),
    html("td.figure", html("strong", score(seconds.reduce((sum, value) => sum + value, 0)))),
  );
  const head = [html("th", "Pod"), [...scorer.terms, "cost"].map((name) => html("th.figure", name))];
  return scorer.terms.length > 0 && html(
    "div",
    html("h3", scorer.name, html("small", "in seconds; the least cost scores 1")),
    html("div.wide", { tabindex: 0, role: "region", "aria-label": `Terms of ${scorer.name}` }, table(head, candidates.filter((it) => it.terms[column]).map(row))),
  );
}

function ranking(profile) {
  const { filters, scorers, candidates } = profile;
  const note = (step, text) => (step.has_failed ? "failed" : text);
  const head = [
    html("th", "Pod"),
    html("th.figure", "In flight"),
    html("th.figure", "Cached", html("small", "est. tokens")),
    scorers.map((scorer) => html("th", scorer.name, html("small", note(scorer, `weight ${scorer.weight}`)))),
    html("th.figure", "Total"),
    html("th"),
  ];
  const isWhole = candidateLimit > TOP_CANDIDATES;
  const more = candidates.length > TOP_CANDIDATES && html("button", isWhole ? `Show the top ${TOP_CANDIDATES}` : `Show all ${count(candidates.length)}`);
  const element = html(
    "div",
    html("h3", `Profile ${profile.name}`, html("small", `picker: ${profile.picker}`)),
    filters.map((filter) => badge("plain", `${filter.name} ${note(filter, `removed ${filter.removed}`)}`)),
    html("div.wide", { tabindex: 0, role: "region", "aria-label": `Candidates of ${profile.name}` }, table(head, candidates.slice(0, candidateLimit).map(candidateRow))),
    more,
    scorers.map((scorer, column) => terms(scorer, column, candidates)),
  );
  if (more) {
    more.onclick = () => {
      candidateLimit = isWhole ? TOP_CANDIDATES : Infinity;
      show("detail", detail(shownDecision));
    };
  }
  return element;
}

function candidateRow(candidate) {
  const { pick, removed_by: filter } = candidate;
  const verdict = pick === 0 ? badge("warm", "picked") : pick ? badge("plain", `fallback ${pick}`) : filter && `removed by ${filter}`;
  return html(
    pick === 0 ? "tr.picked" : filter ? "tr.muted" : "tr",
    html("td", clipped(candidate.endpoint)),
    html("td.figure", count(candidate.in_flight)),
    html("td.figure", count(candidate.estimated_cached_tokens)),
    candidate.scores.map((value) => html("td", value == null ? "–" : meter(value, score(value)))),
    html("td.figure", html("strong", score(candidate.total))),
    html("td", verdict),
  );
}

addEventListener("hashchange", showDetail);
byId("close").onclick = () => dialog.close();
dialog.onclose = () => {
  settled = null;
  candidateLimit = TOP_CANDIDATES;
  history.replaceState(null, "", location.pathname);
};
byId("look-up").onkeydown = ({ key, target }) => {
  if (key === "Enter" && target.value) location.hash = new URLSearchParams({ id: target.value.trim() });
};
