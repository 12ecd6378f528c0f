import { readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

/** Vite's list of licences covers scripts only. */
const fontLicence: Plugin = {
  name: "font-licence",
  generateBundle() {
    const source = readFileSync("node_modules/@fontsource-variable/inter/LICENSE");
    this.emitFile({ type: "asset", fileName: "FONT_LICENSE.txt", source });
  },
};

export default defineConfig({
  // Relative, so that the page works wherever the app is mounted.
  base: "./",
  plugins: [fontLicence],
  build: {
    outDir: "../src/wireloop/server/static",
    emptyOutDir: true,
    target: ["chrome123", "firefox135", "safari18.4"],
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 600,
    // "use client" and its like mean nothing in a page that has no server components.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    license: { fileName: "THIRD_PARTY_LICENSES.md" },
  },
});
