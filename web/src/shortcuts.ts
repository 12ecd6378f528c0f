import { isDirty, redo, save, undo, useDocument } from "./state/document";
import { attempt } from "./state/ui";

export function installShortcuts() {
  addEventListener("keydown", (event) => {
    const action = (event.ctrlKey || event.metaKey) && actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("beforeunload", (event) => {
    if (isDirty(useDocument.getState())) event.preventDefault();
  });
}

function actionFor({ key, shiftKey, target }: KeyboardEvent): (() => void) | null {
  const letter = key.toLowerCase();
  if (letter === "s") return () => attempt(save);
  const isTyping = target instanceof Element && target.matches("textarea, input:read-write");
  if (isTyping) return null;
  if (letter === "y" || (letter === "z" && shiftKey)) return redo;
  return letter === "z" ? undo : null;
}
