import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { ignores: ["eslint.config.js"], languageOptions: { globals: globals.browser, sourceType: "script" } },
];
