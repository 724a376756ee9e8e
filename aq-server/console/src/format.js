// Numbers, spans and names as people read them.

const NONE = "–";

/** @param {number | null} number */
export function count(number) {
  return number === null ? NONE : number.toLocaleString("en");
}

/** Short, for an axis or a rate. @param {number | null} number */
export function compact(number) {
  if (number === null) return NONE;
  return number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: number < 1 ? 2 : 3 });
}

/** @param {number | null} perSecond */
export function rate(perSecond) {
  return perSecond === null ? NONE : `${compact(perSecond)}/s`;
}

/** @param {number | null} number @param {string} noun */
export function plural(number, noun, nouns = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : nouns}`;
}

/** In its two largest units. @param {number | null} seconds */
export function span(seconds) {
  if (seconds === null) return NONE;
  if (seconds > 0 && seconds < 1) return `${Math.ceil(seconds * 1000)} ms`;
  const whole = Math.floor(seconds);
  const amounts = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  const parts = amounts.map((amount, index) => amount && `${amount} ${["d", "h", "min", "s"][index]}`);
  const first = parts.findIndex(Boolean);
  return first < 0 ? "0 s" : parts.slice(first, first + 2).filter(Boolean).join(" ");
}

/** In the viewer's zone. @param {string | null} time */
export function moment(time) {
  if (!time) return NONE;
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? undefined : "medium";
  return date.toLocaleString("en-GB", { dateStyle: day, timeStyle: "medium" });
}

/** `in_flight` as "In flight". @param {string} name */
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}
