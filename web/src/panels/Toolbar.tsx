import {
  History,
  PanelRight,
  Pause,
  Play,
  Plus,
  Redo2,
  Square,
  StepForward,
  SunMoon,
  Undo2,
} from "lucide-react";
import { IconButton } from "../forms/IconButton";
import { switchGraph } from "../start";
import { isDirty, redo, save, undo, useDocument } from "../state/document";
import { isLive, play, steer, useRun } from "../state/run";
import { useServer } from "../state/server";
import { toggleTheme } from "../state/theme";
import { attempt, type Drawer, useUi } from "../state/ui";

const DELAYS = new Map([
  [1000, "Slow"],
  [200, "Normal"],
  [40, "Fast"],
  [0, "Full speed"],
]);

export function Toolbar() {
  const { drawer, inspectorOpen } = useUi();
  const editable = useDocument((document) => document.editable);
  const toggle = (wanted: Drawer) => useUi.setState({ drawer: drawer === wanted ? null : wanted });
  return (
    <header className="toolbar">
      <div>
        <img src="icon.svg" alt="wireloop" width={24} height={24} />
        <GraphChoice />
        {editable && (
          <button
            type="button"
            className="quiet"
            aria-pressed={drawer === "palette"}
            onClick={() => toggle("palette")}
          >
            <Plus size={16} /> Nodes
          </button>
        )}
        <button
          type="button"
          className="quiet"
          aria-pressed={drawer === "threads"}
          onClick={() => toggle("threads")}
        >
          <History size={16} /> Threads
        </button>
      </div>
      <RunControls />
      <div>
        {editable && <EditControls />}
        <IconButton icon={SunMoon} label="Light or dark" onClick={toggleTheme} />
        <IconButton
          icon={PanelRight}
          label="Side panel"
          aria-pressed={inspectorOpen}
          onClick={() => useUi.setState({ inspectorOpen: !inspectorOpen })}
        />
      </div>
    </header>
  );
}

function GraphChoice() {
  const graphs = useServer((server) => server.graphs);
  const name = useDocument((document) => document.name);
  if (graphs.length < 2) return <h1>{name ?? "Scratch graph"}</h1>;
  return (
    <select
      aria-label="Graph"
      value={name ?? ""}
      onChange={({ target }) => attempt(() => switchGraph(target.value))}
    >
      {graphs.map((graph) => (
        <option key={graph} value={graph}>
          {graph}
        </option>
      ))}
    </select>
  );
}

function RunControls() {
  const running = useRun((run) => run.thread?.status === "running");
  const live = useRun((run) => isLive(run.thread));
  const delayMs = useRun((run) => run.delayMs);
  return (
    <div>
      <button
        type="button"
        className="primary"
        onClick={() => attempt(() => (running ? steer("pause") : play()))}
      >
        {running ? <Pause size={14} /> : <Play size={14} />} {running ? "Pause" : "Play"}
      </button>
      <button type="button" disabled={running} onClick={() => attempt(() => play(1))}>
        <StepForward size={14} /> Step
      </button>
      <button type="button" disabled={!live} onClick={() => attempt(() => steer("stop"))}>
        <Square size={14} /> Stop
      </button>
      <select
        aria-label="Speed"
        value={delayMs}
        disabled={running}
        onChange={({ target }) => useRun.setState({ delayMs: Number(target.value) })}
      >
        {[...DELAYS].map(([ms, label]) => (
          <option key={ms} value={ms}>
            {label}
          </option>
        ))}
      </select>
    </div>
  );
}

function EditControls() {
  const document = useDocument();
  return (
    <>
      <IconButton icon={Undo2} label="Undo" disabled={!document.past.length} onClick={undo} />
      <IconButton icon={Redo2} label="Redo" disabled={!document.future.length} onClick={redo} />
      <button type="button" disabled={!isDirty(document)} onClick={() => attempt(save)}>
        Save
      </button>
    </>
  );
}
