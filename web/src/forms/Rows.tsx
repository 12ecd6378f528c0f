import { Plus, X } from "lucide-react";
import type { ReactNode } from "react";
import { IconButton } from "./IconButton";

interface Props<T> {
  noun: string;
  items: T[];
  blank: T;
  onChange: (items: T[]) => void;
  children: (item: T, update: (change: Partial<T>) => void) => ReactNode;
}

/** A list whose rows can be added, changed and removed. */
export function Rows<T>({ noun, items, blank, onChange, children }: Props<T>) {
  return (
    <div className={`rows ${noun}`}>
      {items.map((item, index) => (
        <div key={index} className="row">
          {children(item, (change) => onChange(items.with(index, { ...item, ...change })))}
          <IconButton icon={X} label={`Remove ${noun}`} onClick={() => onChange(items.toSpliced(index, 1))} />
        </div>
      ))}
      <button type="button" className="quiet" onClick={() => onChange([...items, blank])}>
        <Plus size={14} /> Add {noun}
      </button>
    </div>
  );
}
