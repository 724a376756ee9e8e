import { fill, h } from "./dom.js";
import { form } from "./forms.js";
import { icon } from "./icons.js";
import { refreshAll } from "./live.js";
import { button, failure, notice } from "./parts.js";

/** @param {string} title @param {string} style @param {Child[]} content */
export function openDialog(title, style, ...content) {
  const close = () => dialog.close();
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { class: style, "aria-label": title, onclose: () => dialog.remove() },
    h("header", {}, h("h2", {}, title), h("button", { class: "quiet", "aria-label": "Close", onclick: close }, icon("close"))),
    content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before it acts. The dialog stays open until the action has succeeded, and shows why if not.
 * @param {{title: string, verb: string, destroys?: boolean, act: () => Promise<string>}} question
 * @param {Child[]} content
 */
export function ask({ title, verb, destroys, act }, ...content) {
  const trouble = h("div", { class: "live" });
  const cancel = button("Cancel", () => dialog.close());
  const confirm = h("button", { class: destroys ? "danger" : "primary" }, verb);
  async function submit() {
    if (confirm.disabled) return;
    confirm.disabled = true;
    try {
      const done = notice("good", await act());
      document.querySelectorAll("dialog").forEach((open) => open.close());
      document.querySelector(".toasts")?.replaceChildren(done);
    } catch (error) {
      fill(trouble, failure(error));
    }
    confirm.disabled = false;
    refreshAll();
  }
  const dialog = openDialog(title, "", form("stack", submit, content, trouble, h("footer", {}, cancel, confirm)));
  (dialog.querySelector("textarea") ?? (destroys ? cancel : confirm)).focus();
}
