// The table of pods, which sorts and filters.

import { badge, byId, byName, clipped, count, empty, html, meter, percent, show, table } from "./dom.js";

const MAX_POD_ROWS = 100;
const POD_COLUMNS = { name: "Pod", in_flight: "In flight", running: "Running", waiting: "Waiting", kv_usage: "KV cache in use", health: "Health" };

/** The tone of each state, from the best to the worst. */
const HEALTH = { healthy: "good", slow: "warm", unscraped: "warm", failing: "bad", asleep: "bad", demoted: "bad" };

let podOrder = "health";

export function showPods({ endpoints }) {
  const labels = (pod) => Object.entries(pod.labels).map((label) => label.join("="));
  const details = (pod) => [pod.address, pod.model, ...labels(pod)].filter(Boolean);
  const wanted = byId("pod-filter").value.trim().toLowerCase();
  const pods = endpoints.filter((pod) => [pod.name, pod.health, ...details(pod)].join(" ").toLowerCase().includes(wanted));
  const rank = (pod) => (podOrder === "health" ? Object.keys(HEALTH).indexOf(pod.health) : podOrder === "name" ? 0 : (pod[podOrder] ?? -1));
  const shown = pods.sort((a, b) => rank(b) - rank(a) || byName(a.name, b.name)).slice(0, MAX_POD_ROWS);
  const busiest = Math.max(4, ...endpoints.map((pod) => pod.in_flight));

  const head = Object.entries(POD_COLUMNS).map(([key, name]) => {
    const button = html(key === podOrder ? "button.sorted" : "button", { title: "Sort by this" }, name);
    button.onclick = () => {
      podOrder = key;
      showPods({ endpoints });
    };
    return html(["running", "waiting"].includes(key) ? "th.figure" : "th", button);
  });
  const row = (pod) => html(
    "tr",
    html("td", clipped(pod.name), html("small", clipped(details(pod).join(" · "))), pod.drain && badge("warm", pod.drain)),
    html("td", meter(pod.in_flight / busiest, count(pod.in_flight), "cool")),
    html("td.figure", count(pod.running)),
    html("td.figure", count(pod.waiting)),
    html("td", meter(pod.kv_usage, percent(pod.kv_usage), pod.kv_usage > 0.9 ? "bad" : "warm")),
    html("td", badge(HEALTH[pod.health], pod.health), pod.health_reason && html("small.wraps", pod.health_reason)),
  );
  byId("pod-count").textContent = shown.length < endpoints.length ? `${shown.length} of ${count(endpoints.length)}: sort or filter for others` : "";
  const nothing = endpoints.length ? empty("No pod matches", "Try part of a name, an address, a model or a label.") : empty("The pool is empty", "Requests are refused until discovery finds a pod.");
  show("pods", shown.length ? table(head, shown.map(row)) : nothing);
}
