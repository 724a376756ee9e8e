// JSON as tokens. A browser's parser would round long numbers, and reorder and merge keys.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;

/** @param {string} json @returns {string[]} */
export function tokens(json) {
  return json.match(TOKEN) ?? [];
}

/** @param {string | undefined} token */
export function depthChange(token) {
  return token === "{" || token === "[" ? 1 : token === "}" || token === "]" ? -1 : 0;
}

/**
 * Parses JSON, but gives the values of some keys at one depth as their JSON text.
 * @param {string} json
 * @param {number} keptDepth
 * @param {(key: string) => boolean} isKept
 */
export function parseKeeping(json, keptDepth, isKept) {
  const all = tokens(json);
  const rewritten = [];
  for (let index = 0, depth = 0; index < all.length; index++) {
    rewritten.push(all[index]);
    depth += depthChange(all[index]);
    if (all[index] === ":" && depth === keptDepth && isKept(JSON.parse(all[index - 1]))) {
      const start = index + 1;
      let open = 0;
      do open += depthChange(all[++index]);
      while (open > 0);
      rewritten.push(JSON.stringify(all.slice(start, index + 1).join("")));
    }
  }
  return JSON.parse(rewritten.join(""));
}
