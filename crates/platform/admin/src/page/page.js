// Polls the API, and shows the pool, the pipeline and the timeline.

import { chart } from "./chart.js";
import { showDecisions, showDetail } from "./decisions.js";
import { age, badge, byId, clipped, clock, count, duration, empty, fetchJson, html, meter, percent, show, table, tile } from "./dom.js";

const POLL_MS = 1500;
const MAX_POD_ROWS = 100;
const POD_COLUMNS = { name: "Pod", in_flight: "In flight", running: "Running", waiting: "Waiting", kv_usage: "KV cache in use", metrics: "Metrics" };
const byName = new Intl.Collator("en", { numeric: true }).compare;

let status;
let lastSeen;
let podOrder = "name";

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
  let decisions;
  [status, decisions] = await Promise.all([fetchJson("status"), fetchJson("decisions")]);
  lastSeen = Date.now();
  byId("about").textContent = `${status.version} · up ${age(status.uptime_ms)}`;
  showFigures(status);
  showCharts(status);
  showModels(status);
  showPods(status);
  showPipeline(status.pipeline);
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
    tile("In Warmlane's queue", count(queue.requests), queue.requests ? `the oldest for ${duration(queue.longest_wait_ms)}` : "none waits for a pod"),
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

function showCharts({ timeline, bucket_ms: bucketMs, uptime_ms: uptime }) {
  const line = (name, tone, key) => ({ name, tone, values: timeline.map((bucket) => bucket[key]) });
  // The last bucket is still filling, and its first moments say little about a rate.
  const filled = (index) => (index < timeline.length - 1 ? bucketMs : uptime % bucketMs);
  const rate = (name, tone, key) => {
    const hasAny = timeline.some((bucket) => bucket[key] > 0);
    const value = (bucket, index) => (hasAny && filled(index) >= bucketMs / 2 ? (1000 * bucket[key]) / filled(index) : null);
    return { name, tone, values: timeline.map(value) };
  };
  const hitRates = [line("best available", "plain", "best_hit_rate"), line("predicted", "cool", "predicted_hit_rate"), line("reported, or else predicted", "warm", "hit_rate")];
  const times = [line("p90", "cool", "ttft_p90_ms"), line("p50", "warm", "ttft_p50_ms")];
  const rates = [rate("all", "cool", "requests"), rate("refused", "bad", "refused"), rate("failed", "warm", "failed")];
  chart("hit-rate", { lines: hitRates, bucketMs, format: percent, ceiling: 1, whenEmpty: "No answer has a figure lately" });
  chart("ttft", { lines: times, bucketMs, format: duration, whenEmpty: "No stream has ended lately" });
  chart("requests", { lines: rates, bucketMs, format: count, whenEmpty: "No request has come lately" });
}

function showModels({ models }) {
  const hasPools = new Set(models.map((model) => model.pool)).size > 1;
  const head = [html("th", "Model"), ["Pods", "In flight", "In Warmlane's queue"].map((name) => html("th.figure", name)), html("th", "Scorers")];
  const row = (model) => html(
    "tr",
    html("td", clipped(model.name), html("small", clipped([...(hasPools ? [`pool ${model.pool}`] : []), ...model.other_names].join(" · "))), !model.endpoints && badge("bad", "no pod")),
    [model.endpoints, model.in_flight, model.queued].map((figure) => html("td.figure", count(figure))),
    html("td.muted", clipped(model.scorers.join(", ") || "–")),
  );
  byId("models-section").hidden = !models.length;
  show("models", table(head, models.sort((a, b) => byName(a.name, b.name)).map(row)));
}

function showPods({ endpoints }) {
  const labels = (pod) => Object.entries(pod.labels).map((label) => label.join("="));
  const details = (pod) => [pod.address, pod.model, ...labels(pod)].filter(Boolean);
  const wanted = byId("pod-filter").value.trim().toLowerCase();
  const pods = endpoints.filter((pod) => [pod.name, ...details(pod)].join(" ").toLowerCase().includes(wanted));
  const rank = (pod) => (podOrder === "metrics" ? pod.metrics !== "fresh" : podOrder === "name" ? pod.is_demoted : (pod[podOrder] ?? -1));
  const shown = pods.sort((a, b) => rank(b) - rank(a) || byName(a.name, b.name)).slice(0, MAX_POD_ROWS);
  const busiest = Math.max(4, ...endpoints.map((pod) => pod.in_flight));

  const head = Object.entries(POD_COLUMNS).map(([key, name]) => {
    const button = html(key === podOrder ? "button.sorted" : "button", { title: "Sort by this" }, name);
    button.onclick = () => {
      podOrder = key;
      showPods(status);
    };
    return html(["running", "waiting"].includes(key) ? "th.figure" : "th", button);
  });
  const row = (pod) => html(
    "tr",
    html("td", clipped(pod.name), html("small", clipped(details(pod).join(" · "))), pod.is_demoted && badge("bad", "demoted"), pod.is_asleep && badge("bad", "asleep"), pod.drain && badge("warm", pod.drain)),
    html("td", meter(pod.in_flight / busiest, count(pod.in_flight), "cool")),
    html("td.figure", count(pod.running)),
    html("td.figure", count(pod.waiting)),
    html("td", meter(pod.kv_usage, percent(pod.kv_usage), pod.kv_usage > 0.9 ? "bad" : "warm")),
    html("td", badge({ fresh: "good", stale: "bad" }[pod.metrics] ?? "plain", pod.metrics)),
  );
  byId("pod-count").textContent = shown.length < endpoints.length ? `${shown.length} of ${count(endpoints.length)}: sort or filter for others` : "";
  const nothing = endpoints.length ? empty("No pod matches", "Try part of a name, an address, a model or a label.") : empty("The pool is empty", "Requests are refused until discovery finds a pod.");
  show("pods", shown.length ? table(head, shown.map(row)) : nothing);
}

function showPipeline({ source, age_ms: loaded, reload_error: error, plugins, profiles }) {
  const listed = new Set();
  const step = (role, name, note) => {
    const plugin = plugins.find((plugin) => plugin.name === name);
    listed.add(plugin);
    return html("li", role && html("span.role", role), html("bdi", { title: `${plugin?.type}: ${plugin?.roles.join(", ")}` }, name), note, plugin?.is_implied && badge("plain", "implied"));
  };
  const scheduling = profiles.map(({ name, filters, scorers, picker }) => [
    html("h3", `Profile ${name}`),
    html(
      "ul",
      filters.map((filter) => step("filter", filter)),
      scorers.map((scorer) => step("scorer", scorer.name, badge("warm", `× ${scorer.weight}`))),
      step("picker", picker),
    ),
  ]);
  const others = plugins.filter((plugin) => !listed.has(plugin)).map((plugin) => step(null, plugin.name));
  show("pipeline", html("p.muted", `${source}, loaded ${age(loaded)} ago`), scheduling, html("h3", "Other plugins"), html("ul", others));
  show("alert", error && html("div.alert", html("strong", "The last reload failed, so what was loaded before is still in use."), html("pre", error), "Causes that may quote a parameter are only in the log."));
}

byId("pod-filter").oninput = () => status && showPods(status);
addEventListener("resize", () => status && showCharts(status));
poll();
