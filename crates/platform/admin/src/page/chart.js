// Lines over time.

import { age, byId, html, show, svg } from "./dom.js";

const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [160, 8, 22, 52, 6];

/** The spans that the axis grows through, in buckets. */
const SPANS = [12, 30, 90, 180, 360];

/** Draws `lines`, each a name, a tone and a value or null for each bucket, into the element `id`. */
export function chart(id, { lines, bucketMs, format, ceiling, whenEmpty }) {
  const width = byId(id).clientWidth;
  const values = lines.flatMap((line) => line.values).filter((value) => value != null);
  const length = lines[0].values.length;
  const span = SPANS.find((span) => span >= length) ?? length;
  const top = ceiling ?? roundUp(Math.max(0, ...values));
  const x = (index) => width - RIGHT - ((length - 1 - index) / span) * (width - LEFT - RIGHT);
  const y = (value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

  const grid = [0, top / 2, top].map((value) => [
    svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    values.length > 0 && label(LEFT - 8, y(value) + 4, "end", format(value)),
  ]);
  const paths = lines.map(({ tone, values }) => {
    // A point's stroke of no length shows as a dot, so that a lone bucket can be seen.
    const step = (value, index) =>
      value == null ? "" : `${values[index - 1] == null ? "M" : "L"}${x(index)} ${y(value)}h0`;
    const dots = values.map((value, index) =>
      value != null && (values[index - 1] ?? values[index + 1]) == null && svg(`circle.${tone}`, { cx: x(index), cy: y(value), r: 3 }));
    return [svg(`path.${tone}`, { d: values.map(step).join("") }), dots];
  });
  show(
    id,
    svg(
      "svg",
      { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": lines.map((line) => line.name).join(", ") },
      grid,
      label(LEFT, HEIGHT - 4, "start", `${age(span * bucketMs)} ago`),
      label(width - RIGHT, HEIGHT - 4, "end", "now"),
      values.length === 0 && label((width + LEFT) / 2, y(top * 0.7), "middle", whenEmpty),
      paths.flat(),
    ),
    html("div.legend", lines.map(({ name, tone }) => html("span", html(`i.${tone}`), name))),
  );
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * [1, 2, 4, 6, 8, 10].find((factor) => unit * factor >= value);
}
