// The plugins that run.

import { age, badge, html, show } from "./dom.js";

export function showPipeline({ source, age_ms: loaded, reload_error: error, plugins, profiles }) {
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
