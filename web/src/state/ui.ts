import { create } from "zustand";

export type Drawer = "palette" | "threads" | null;

interface Ui {
  /** The composites that are open, outermost first. */
  path: string[];
  /** Keys of the selected cards and wires. */
  selected: string[];
  drawer: Drawer;
  inspectorOpen: boolean;
  notice: string | null;
}

export const useUi = create<Ui>(() => ({
  path: [],
  selected: [],
  drawer: null,
  inspectorOpen: true,
  notice: null,
}));

export function openPath(path: string[], selected: string[] = []) {
  useUi.setState({ path, selected });
}

export function notify(notice: string | null) {
  useUi.setState({ notice });
}

/** Do something that the server may refuse, and show the reason if it does. */
export async function attempt(action: () => Promise<unknown>) {
  notify(null);
  try {
    await action();
  } catch (error) {
    notify((error as Error).message);
  }
}
