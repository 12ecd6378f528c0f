import { useState } from "react";
import { asText, isRecord } from "../api/json";
import { Plot } from "./Plot";
import { isMessage, isShort, omitted, summarise } from "./summarise";
import { isPicture, isPoints, sourceOf } from "./tagged";

const FEW = 4;

/** Any value: pictures as pictures, collections as a tree that opens, and all the rest as text. */
export function Value({ value, open = false }: { value: unknown; open?: boolean }) {
  if (isPicture(value)) return <img className="picture" src={sourceOf(value)} alt="The value, drawn" />;
  if (isPoints(value)) return <Plot series={[value.points]} />;
  if ((isRecord(value) && Object.keys(value).length) || (Array.isArray(value) && !isShort(value))) {
    return open ? <Entries of={value} /> : <Folded of={value} />;
  }
  return (
    <span className={typeof value === "string" ? "text" : "literal"}>
      {value === "" ? '""' : asText(value)}
    </span>
  );
}

function Folded({ of }: { of: object }) {
  const [open, setOpen] = useState(
    Object.values(of).some(isPicture) || (Object.keys(of).length <= FEW && !isMessage(of)),
  );
  return (
    <details open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summarise(of)}</summary>
      {open && <Entries of={of} />}
    </details>
  );
}

function Entries({ of }: { of: object }) {
  const entries = Object.entries(of);
  let skipped = 0;
  return (
    <dl className="entries">
      {entries.map(([key, item]) => {
        const count = omitted(item);
        if (count !== null) skipped += count - 1;
        return (
          <div key={key}>
            <dt>{count !== null ? "…" : Array.isArray(of) ? Number(key) + skipped : key}</dt>
            <dd>{count !== null ? <span className="hint">{count} more</span> : <Value value={item} />}</dd>
          </div>
        );
      })}
    </dl>
  );
}
