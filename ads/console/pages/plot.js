// Draw a line plot of the last two minutes.

import { html } from "../view.js";
import { KEPT_SECONDS } from "./traffic.js";

const [WIDTH, HEIGHT, LEFT] = [340, 110, 40];

export const rounded = (value) => (value == null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 }));

// Each line is a list of [time in seconds, value or null]. The second is dotted.
export function Plot({ caption, headline, aside, lines }) {
  const highest = Math.max(
    1,
    ...lines
      .flat()
      .map(([, value]) => value)
      .filter(Number.isFinite),
  );
  const power = 10 ** Math.floor(Math.log10(highest));
  const top = [1, 2, 5, 10].find((step) => step * power >= highest) * power;
  const now = lines[0].at(-1)?.[0];
  const y = (value) => 8 + (HEIGHT - 26) * (1 - Math.min(1, value / top));
  const grid = (value) =>
    html`<line x1=${LEFT} x2=${WIDTH} y1=${y(value)} y2=${y(value)} /><text x=${LEFT - 6} y=${y(value) + 3} text-anchor="end">${rounded(value)}</text>`;
  function step([time, value], n, line) {
    const point = `${WIDTH - 2 - ((now - time) / KEPT_SECONDS) * (WIDTH - LEFT - 2)},${y(value)}`;
    return value === null ? "" : line[n - 1]?.[1] == null ? `M${point}L${point}` : `L${point}`;
  }
  return html`<figure>
    <figcaption>${caption}<span><strong>${headline}</strong>${aside}</span></figcaption>
    <svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${caption}: ${headline}">
      ${[0, top / 2, top].map(grid)}
      <text x=${LEFT} y=${HEIGHT - 3}>2 min ago</text>
      <text x=${WIDTH} y=${HEIGHT - 3} text-anchor="end">now</text>
      ${lines.map((line) => html`<path d=${line.map(step).join("")} />`)}
    </svg>
  </figure>`;
}
