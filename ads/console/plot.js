// Draw a line plot of the last two minutes.

import { h } from "./ui.js";

const [WIDTH, HEIGHT, LEFT, SECONDS] = [340, 110, 40, 120];

function svg(tag, values, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(values)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const rounded = (value) => (value == null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 }));

// Each line is a list of [time in seconds, value or null].
export function plot(caption, headline, lines) {
  const highest = Math.max(1, ...lines.flat().map(([, value]) => value ?? 0));
  const power = 10 ** Math.floor(Math.log10(highest));
  const top = [1, 2, 5, 10].find((step) => step * power >= highest) * power;
  const now = lines[0].at(-1)?.[0];
  const y = (value) => 8 + (HEIGHT - 26) * (1 - value / top);
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 3, "text-anchor": "end" }, rounded(value)),
  ]);
  const paths = lines.map((line) => {
    const recent = line.filter(([time]) => time >= now - SECONDS);
    const steps = recent.map(([time, value], n) => {
      const point = `${WIDTH - 2 - ((now - time) / SECONDS) * (WIDTH - LEFT - 2)},${y(value)}`;
      return value === null ? "" : recent[n - 1]?.[1] == null ? `M${point}L${point}` : `L${point}`;
    });
    return svg("path", { d: steps.join("") });
  });
  const ends = [
    svg("text", { x: LEFT, y: HEIGHT - 3 }, "2 min ago"),
    svg("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
  ];
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${caption}: ${headline}` },
    ...grid,
    ...ends,
    ...paths,
  );
  return h("figure", {}, h("figcaption", {}, caption, h("strong", {}, headline)), drawing);
}
