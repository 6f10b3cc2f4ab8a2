import js from "@eslint/js";
import globals from "globals";

const STATIC = "api/tickstats_api/static";
// Every other file is linted, so a new one is from the start.
const UNLINTED =
  "api,candles,chart,columns,controls,detail,dom,feed,format,listing,main,preferences," +
  "sparkline,status,table,totals,view,welcome";

export default [
  { ignores: [".*/", "dist/", `${STATIC}/{${UNLINTED}}.js`] },
  js.configs.recommended,
  { files: [`${STATIC}/*.js`], languageOptions: { globals: globals.browser } },
];
