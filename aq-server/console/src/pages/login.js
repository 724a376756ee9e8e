import { forgetLogin, get, rememberLogin } from "../api.js";
import { brand } from "../shell.js";
import { fill, h } from "../ui/dom.js";
import { field, form, input } from "../ui/forms.js";
import { failure, muted, notice } from "../ui/parts.js";

/** @param {() => void} done @param {string} [why] */
export function loginPage(done, why) {
  const name = input({ autocomplete: "username" });
  const password = input({ type: "password", autocomplete: "current-password", required: true });
  const trouble = h("div", { class: "live" }, why && notice("info", why));
  async function logIn() {
    rememberLogin(name.value, password.value);
    try {
      await get("session");
      done();
    } catch (error) {
      forgetLogin();
      fill(trouble, failure(error));
      password.select();
    }
  }
  document.title = "Log in · AQ";
  return h("main", { class: "alone" },
    brand(),
    form("card stack", logIn,
      h("h1", {}, "Log in"), trouble, field("User", name), field("Password", password),
      h("button", { class: "primary" }, "Log in")),
    muted(["Users are made with ", h("code", {}, "aqctl user add"), ". Until there is one, the password is the server's token."]));
}
