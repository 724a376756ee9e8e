// The frame round every page: navigation, the search, the age of the figures, the user and the theme.

import { hasLogin } from "./api.js";
import { pageAge, tick } from "./ui/age.js";
import { closeDialogs } from "./ui/dialog.js";
import { fill, h } from "./ui/dom.js";
import { form, input } from "./ui/forms.js";
import { icon } from "./ui/icons.js";
import { refreshAll } from "./ui/live.js";
import { findHref, iconButton } from "./ui/parts.js";
import { toasts } from "./ui/toast.js";

const THEME = "aq.theme";

const SECTIONS = /** @type {const} */ ([
  { name: "", title: "Overview", picture: "overview", needsManage: false },
  { name: "routing", title: "Routing", picture: "routing", needsManage: false },
  { name: "transforms", title: "Transformations", picture: "transform", needsManage: true },
  { name: "recurring", title: "Recurring", picture: "clock", needsManage: true },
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

function messageSearch() {
  const box = input({ type: "search", placeholder: "Message id or correlation", "aria-label": "Find a message" });
  function find() {
    const address = findHref(box.value.trim());
    if (address === location.hash) refreshAll();
    else if (box.value.trim()) location.hash = address;
  }
  return { box, element: h("search", {}, form("", find, icon("search"), box)) };
}

/** @param {Session} session @param {() => void} logOut */
export function shell(session, logOut) {
  const main = h("main", { tabindex: -1 });
  const search = messageSearch();
  const menu = iconButton("Menu", "menu", () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true")));
  menu.classList.add("menu");
  const links = SECTIONS.filter(({ needsManage }) => session.manages || !needsManage).map(({ name, title, picture }) =>
    h("a", { href: `#/${name}` }, icon(picture), title));
  const element = h("div", { class: "shell" },
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h("header", { class: "side" },
      brand(),
      menu,
      h("nav", { "aria-label": "Sections" }, links),
      h("div", { class: "account" },
        h("div", { class: "who" }, h("strong", {}, session.user ?? (hasLogin() ? "Token" : "No login")), h("small", {}, `Version ${session.version}`)),
        iconButton("Switch between light and dark", "theme", switchTheme),
        hasLogin() && iconButton("Log out", "exit", logOut))),
    h("div", { class: "page" }, h("section", { class: "top", "aria-label": "Search and age" }, search.element, pageAge()), main),
    toasts);

  /** @param {string} section @param {Child} page */
  function show(section, page) {
    const current = `#/${section === "queues" ? "" : section}`;
    for (const link of links) link.ariaCurrent = link.hash === current ? "page" : null;
    search.box.value = (section === "find" && new URLSearchParams(location.hash.split("?")[1]).get("q")) || "";
    menu.ariaExpanded = "false";
    closeDialogs();
    fill(main, page);
    tick();
    document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · AQ`;
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  return { element, show };
}
