// Polls the API, and shows the headline figures and the models.

import { showDecisions, showSlowest } from "./decisions.js";
import { showDetail } from "./detail.js";
import { age, badge, byId, byName, clipped, clock, count, duration, fetchJson, html, percent, show, table, tile } from "./dom.js";
import { showPipeline } from "./pipeline.js";
import { showPods } from "./pods.js";
import { showCharts } from "./timeline.js";

const POLL_MS = 1500;

let status;
let lastSeen;

/** The base model that the figures are narrowed to. */
let chosen = "";

async function poll() {
  try {
    if (status && document.hidden) {
      show("connection", badge("plain", "paused"));
    } else {
      await refresh();
      show("connection", badge("good", "live"));
      show("outage");
    }
  } catch {
    showOutage();
  }
  setTimeout(poll, POLL_MS);
}

function showOutage() {
  const silence = Date.now() - lastSeen;
  const seen = lastSeen ? `It was last seen at ${clock(silence)}, ${age(silence)} ago, and all below is from then.` : "It has not been seen yet.";
  show("connection", badge("bad", "no answer"));
  show("outage", html("div.alert", html("strong", "Warmlane is not answering."), ` ${seen} This page keeps trying.`));
}

async function refresh() {
  const model = chosen;
  const query = model ? `?${new URLSearchParams({ model })}` : "";
  const [latest, decisions, slowest] = await Promise.all([`status${query}`, "decisions", `slowest${query}`].map(fetchJson));
  if (model !== chosen) return;
  status = latest;
  if (model) {
    status.endpoints = status.endpoints.filter((pod) => pod.model === model);
    status.queue = { requests: status.models.filter((it) => it.name === model).reduce((sum, it) => sum + it.queued, 0) };
  }
  lastSeen = Date.now();
  byId("about").textContent = `${status.version} · up ${age(status.uptime_ms)}`;
  showFigures(status);
  showCharts(status);
  showModels(status);
  showPods(status);
  showPipeline(status.pipeline);
  showSlowest(slowest);
  showDecisions(decisions);
  await showDetail();
}

function showFigures({ endpoints, queue, last_minute: minute }) {
  const sum = (key) => endpoints.reduce((total, pod) => total + (pod[key] ?? 0), 0);
  const notes = (...notes) => notes.filter(Boolean).join(" · ");
  const silent = endpoints.filter((pod) => pod.metrics !== "fresh").length;
  const [demoted, elsewhere] = [sum("is_demoted"), sum("in_flight_elsewhere")];
  const telling = endpoints.filter((pod) => pod.waiting != null).length;
  const engines = telling < endpoints.length ? `the ${count(telling)} of ${count(endpoints.length)} engines that tell` : "engines";
  show("figures", html(
    "div.tiles",
    tile("Pods", count(endpoints.length), notes(demoted && `${count(demoted)} demoted`, silent || !endpoints.length ? `${count(silent)} without fresh metrics` : "all reporting")),
    tile("In Warmlane's queue", count(queue.requests), queue.requests ? queue.longest_wait_ms && `the oldest for ${duration(queue.longest_wait_ms)}` : "none waits for a pod"),
    tile("In flight", count(sum("in_flight")), notes(elsewhere && `${count(elsewhere)} through other replicas`, telling ? `${count(sum("waiting"))} waiting in ${engines}` : "engines' queues unknown")),
    tile("Requests, last minute", count(minute.requests), notes(`${count(minute.refused)} refused`, `${count(minute.failed)} failed`, queue.requests && "without those in the queue")),
    tile("Hit rate, last minute", ...hitRate(minute)),
    tile("TTFT p50, last minute", duration(minute.ttft_p50_ms), `p90 ${duration(minute.ttft_p90_ms)} · streams only`),
  ));
}

/** The figure, and where it comes from. */
function hitRate({ hit_rate: rate, reported_share: reported }) {
  if (reported == null) return ["–", "no answer has ended"];
  if (rate == null) return ["–", `no prefix index, and engines report on ${percent(reported)} of tokens`];
  const source = reported === 1 ? "as engines report it" : reported === 0 ? "predicted" : `engines report on ${percent(reported)} of tokens, the rest is predicted`;
  return [percent(rate), source];
}

function showModels({ models }) {
  const hasPools = new Set(models.map((model) => model.pool)).size > 1;
  const head = [html("th", "Model"), ["Pods", "Pods needed", "In flight", "In Warmlane's queue"].map((name) => html("th.figure", name)), html("th", "Scorers")];
  const row = (model) => html(
    "tr",
    html("td", clipped(model.name), html("small", clipped([...(hasPools ? [`pool ${model.pool}`] : []), ...model.other_names].join(" · "))), !model.endpoints && badge("bad", "no pod")),
    [model.endpoints, model.pods_needed, model.in_flight, model.queued].map((figure) => html("td.figure", count(figure))),
    html("td.muted", clipped(model.scorers.join(", ") || "–")),
  );
  byId("models-section").hidden = !models.length;
  show("models", table(head, models.sort((a, b) => byName(a.name, b.name)).map(row)));

  const names = [...new Set(models.map((model) => model.name))];
  const select = html("select", { id: "model", "aria-label": "Model" }, html("option", { value: "" }, "All models"), names.map((name) => html("option", { value: name }, name)));
  show("choice", (names.length > 1 || chosen !== "") && select);
  // The options may have moved.
  if (byId("model")) byId("model").value = chosen;
}

byId("choice").onchange = ({ target }) => {
  chosen = target.value;
  refresh().catch(showOutage);
};
byId("pod-filter").oninput = () => status && showPods(status);
addEventListener("resize", () => status && showCharts(status));
poll();
