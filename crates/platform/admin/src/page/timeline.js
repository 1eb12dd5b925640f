// The plots of the last hour.

import { chart } from "./chart.js";
import { count, duration, percent } from "./dom.js";

export function showCharts({ timeline, bucket_ms: bucketMs, uptime_ms: uptime }) {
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
  chart("load", { lines: [line("in flight", "cool", "in_flight")], bucketMs, format: count, whenEmpty: "Not sampled yet" });
  chart("queue", { lines: [line("waiting for a pod", "warm", "queued")], bucketMs, format: count, whenEmpty: "Not sampled yet" });
  chart("capacity", { lines: [line("in the pool", "plain", "pods"), line("needed", "warm", "pods_needed")], bucketMs, format: count, whenEmpty: "Not sampled yet" });
}
