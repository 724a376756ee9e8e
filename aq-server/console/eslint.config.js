import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      "eqeqeq": ["error", "smart"],
      "no-restricted-properties": ["error", ...MARKUP.map((property) => ({ property, message: "Use h() and fill()." }))],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
