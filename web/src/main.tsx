import "@xyflow/react/dist/base.css";
import "./styles/theme.css";
import "./styles/controls.css";
import "./styles/page.css";
import "./styles/canvas.css";
import "./styles/values.css";
import { createRoot } from "react-dom/client";
import { App, Failure } from "./App";
import { installShortcuts } from "./shortcuts";
import { start } from "./start";
import { restoreTheme } from "./state/theme";

const root = createRoot(document.getElementById("root") as HTMLElement, { onUncaughtError: fail });

function fail(error: unknown) {
  root.render(<Failure message={error instanceof Error ? error.message : String(error)} />);
}

restoreTheme();
installShortcuts();
start().then(() => root.render(<App />), fail);
