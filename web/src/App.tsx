import { ReactFlowProvider } from "@xyflow/react";
import { Canvas } from "./canvas/Canvas";
import { useScene } from "./canvas/useScene";
import { Inspector } from "./panels/Inspector";
import { Messages } from "./panels/Messages";
import { Palette } from "./panels/Palette";
import { Threads } from "./panels/Threads";
import { Timeline } from "./panels/Timeline";
import { Toolbar } from "./panels/Toolbar";
import { useDocument } from "./state/document";
import { useUi } from "./state/ui";

export function App() {
  const scene = useScene();
  const { drawer, inspectorOpen, path } = useUi();
  const { name, editable } = useDocument();
  const place = JSON.stringify([name, path]);
  return (
    <>
      <Toolbar />
      <ReactFlowProvider key={`canvas ${place}`}>
        {drawer === "palette" && editable && <Palette />}
        {drawer === "threads" && <Threads />}
        <main>
          <Canvas scene={scene} />
          <Messages />
        </main>
      </ReactFlowProvider>
      {inspectorOpen && <Inspector key={place} scene={scene} />}
      <Timeline />
    </>
  );
}

export function Failure({ message }: { message: string }) {
  return (
    <div className="failure" role="alert">
      <h1>wireloop cannot show this page</h1>
      <p>{message}</p>
    </div>
  );
}
