// A plot over time. It stretches with the page, so only its lines are SVG.

import { compact, moment } from "../format.js";
import { fill, h, svg } from "./dom.js";
import { card } from "./parts.js";

/** A round number, not below `most`, whose half is round too. @param {number} most */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 2)));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= Math.max(most, 2)) ?? 10);
}

/** @param {number} time @param {number} length Of the whole axis. */
function axisTime(time, length) {
  const weekday = length > 86_400_000 ? "short" : undefined;
  const second = length < 600_000 ? "2-digit" : undefined;
  return new Date(time).toLocaleString("en-GB", { weekday, hour: "2-digit", minute: "2-digit", second });
}

/**
 * @param {string} title
 * @param {Point[]} points Two or more.
 * @param {Series[]} series
 * @param {(value: number) => string} format
 */
export function plot(title, points, series, format) {
  const times = points.map((point) => Date.parse(point.at));
  const [start, length] = [times[0], Math.max(times[times.length - 1] - times[0], 1)];
  const xs = times.map((time) => (100 * (time - start)) / length);
  const top = ceiling(Math.max(...series.flatMap(({ value }) => points.map((point) => value(point) ?? 0))));

  const lines = series.map(({ tone, value }, rank) => {
    const known = points.map((point, index) => ({ x: xs[index], y: value(point) })).filter(({ y }) => y !== null);
    const line = known.map(({ x, y }) => `${x},${100 - (100 * Number(y)) / top}`).join(" ");
    const hasLine = known.length > 0 && (rank === 0 || known.some(({ y }) => y));
    return hasLine && svg("g", { class: tone },
      svg("polygon", { points: `${known[0].x},100 ${line} ${known[known.length - 1].x},100` }),
      svg("polyline", { points: line }));
  });

  const legend = h("div", { class: "legend" });
  const cursor = h("div", { class: "cursor" });
  let chosen = 0;
  /** @param {number} index */
  function choose(index) {
    chosen = Math.min(Math.max(index, 0), points.length - 1);
    cursor.style.setProperty("--x", String(xs[chosen]));
    fill(cursor, h("span", {}, moment(points[chosen].at)));
    fill(legend, series.map(({ name, tone, value }) => {
      const amount = value(points[chosen]);
      return h("span", { class: tone }, name, h("b", {}, amount === null ? "–" : format(amount)));
    }));
  }
  /** @param {PointerEvent} event */
  function onpointermove(event) {
    const { left, width } = area.getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(x - (100 * (event.clientX - left)) / width));
    choose(distances.indexOf(Math.min(...distances)));
  }
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => choose(chosen + Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft"));
  const chooseLast = () => choose(points.length);
  /** @type {HTMLElement} */
  const area = h("div", { class: "area", tabindex: 0, role: "img", "aria-label": `${title} over time`, onpointermove, onkeydown, onpointerleave: chooseLast },
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, lines.reverse()), cursor);
  chooseLast();

  return card(title, legend, h("div", { class: "plot" },
    h("div", { class: "y" }, [top, top / 2, 0].map((value) => h("span", {}, compact(value)))),
    area,
    h("div", { class: "x" }, [0, 1, 2, 3].map((third) => h("span", {}, axisTime(start + (length * third) / 3, length))))));
}
