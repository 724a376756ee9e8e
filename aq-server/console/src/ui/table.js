import { count } from "../format.js";
import { h } from "./dom.js";
import { button, muted, row } from "./parts.js";

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {{key: string, isFalling: boolean, choose: (key: string) => void}} [order]
 */
export function table(columns, rows, order) {
  const head = columns.map(({ title, style, key }) => {
    const direction = order && key === order.key && (order.isFalling ? "descending" : "ascending");
    const label = order && key ? button(title, () => order.choose(key)) : title;
    return h("th", { class: style, scope: "col", "aria-sort": direction }, label);
  });
  const body = rows.map((item) => h("tr", {}, columns.map(({ cell, style, title }) => h("td", { class: style, "data-title": title }, cell(item)))));
  const scroller = h("div", { class: "scroller" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
  // The keyboard can scroll only what it can reach.
  new ResizeObserver(() => scroller.scrollWidth > scroller.clientWidth && (scroller.tabIndex = 0)).observe(scroller);
  return scroller;
}

/**
 * @param {{offset: number, shown: number, size: number, next: number | null, total?: number}} page
 * @param {(offset: number) => void} go
 */
export function pager({ offset, shown, size, next, total }, go) {
  if (offset === 0 && next === null) return null;
  const range = shown ? `${count(offset + 1)}–${count(offset + shown)}` : "";
  return h("footer", { class: "pager" },
    muted(total === undefined ? range : `${range} of ${count(total)}`),
    row(
      button("Previous", () => go(Math.max(0, offset - size)), { disabled: offset === 0 }),
      button("Next", () => go(next ?? 0), { disabled: next === null })));
}

/** Where the last page starts. @param {number} total @param {number} size */
export const lastOffset = (total, size) => Math.max(Math.ceil(total / size) - 1, 0) * size;

/** One page of a list that is all here; past its end, the last. @template T @param {T[]} all @param {number} wanted @param {number} size */
export function pageOf(all, wanted, size) {
  const offset = wanted < all.length ? Math.max(wanted, 0) : lastOffset(all.length, size);
  const items = all.slice(offset, offset + size);
  return { items, offset, size, shown: items.length, total: all.length, next: offset + size < all.length ? offset + size : null };
}
