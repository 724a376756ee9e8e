// The frame round every page: navigation, the user and the theme.

import { hasLogin } from "./api.js";
import { fill, h } from "./ui/dom.js";
import { icon } from "./ui/icons.js";

const THEME = "aq.theme";

const SECTIONS = /** @type {const} */ ([
  { name: "", title: "Overview", picture: "overview", needsManage: false },
  { name: "routing", title: "Routing", picture: "routing", needsManage: false },
  { name: "propagation", title: "Propagation", picture: "link", needsManage: true },
  { name: "notifications", title: "Notifications", picture: "bell", needsManage: true },
  { name: "try", title: "Try it", picture: "flask", needsManage: false },
]);

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

/** A choice that is the system's own is forgotten, so that the console follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (other === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  applyTheme();
}

export function brand() {
  return h("div", { class: "brand" }, h("img", { src: "logo.svg", alt: "" }), h("strong", {}, "AQ"), "Console");
}

/** @param {string} label @param {Parameters<typeof icon>[0]} picture @param {() => void} onclick */
function tool(label, picture, onclick) {
  return h("button", { class: "quiet", "aria-label": label, title: label, onclick }, icon(picture));
}

/** @param {Session} session @param {() => void} logOut */
export function shell(session, logOut) {
  const main = h("main", { tabindex: -1 });
  const links = SECTIONS.filter(({ needsManage }) => session.manages || !needsManage).map(({ name, title, picture }) =>
    h("a", { href: `#/${name}` }, icon(picture), title));
  const element = h("div", { class: "shell" },
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h("header", { class: "side" },
      brand(),
      h("nav", { "aria-label": "Sections" }, links),
      h("div", { class: "account" },
        h("div", { class: "who" }, h("strong", {}, session.user ?? (hasLogin() ? "Token" : "No login")), h("small", {}, `Version ${session.version}`)),
        tool("Switch between light and dark", "theme", switchTheme),
        hasLogin() && tool("Log out", "exit", logOut))),
    main,
    h("div", { class: "toasts", role: "status" }));

  /** @param {string} section @param {Child} page */
  function show(section, page) {
    const current = `#/${section === "queues" ? "" : section}`;
    for (const link of links) link.ariaCurrent = link.hash === current ? "page" : null;
    document.querySelector("dialog")?.close();
    fill(main, page);
    document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · AQ`;
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  return { element, show };
}
