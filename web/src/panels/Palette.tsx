import { useState } from "react";
import { CONTAINER, LOOP, PALETTE_ITEM, useAddInView } from "../canvas/useAdding";
import { LineInput } from "../forms/fields";
import { Section } from "../forms/Section";
import { useServer } from "../state/server";

/** These stand in for the types that make no sense alone. */
const STRUCTURES = [
  {
    node_type: LOOP,
    display_name: "Loop",
    category: "structure",
    description: "A paired iterIn and iterOut.",
  },
  {
    node_type: CONTAINER,
    display_name: "Container",
    category: "structure",
    description: "State that nodes share.",
  },
];
const REPLACED = new Set([LOOP, "iterOut", CONTAINER]);

export function Palette() {
  const types = useServer((server) => server.types);
  const [search, setSearch] = useState("");
  const add = useAddInView();
  const items = [...STRUCTURES, ...[...types.values()].filter((type) => !REPLACED.has(type.node_type))];
  const found = items.filter((item) =>
    `${item.node_type} ${item.display_name} ${item.category}`.toLowerCase().includes(search.toLowerCase()),
  );
  return (
    <aside className="drawer" aria-label="Palette">
      <header className="heading">
        <LineInput aria-label="Search nodes" placeholder="Search nodes" value={search} onChange={setSearch} />
      </header>
      {[...Map.groupBy(found, (item) => item.category)].map(([category, members]) => (
        <Section key={category} title={category}>
          {members.map((item) => (
            <button
              type="button"
              key={item.node_type}
              className="item"
              title={item.description}
              draggable
              onDragStart={(event) => event.dataTransfer.setData(PALETTE_ITEM, item.node_type)}
              onClick={() => add(item.node_type)}
            >
              <span>{item.display_name}</span>
              {item.display_name !== item.node_type && <small>{item.node_type}</small>}
            </button>
          ))}
        </Section>
      ))}
    </aside>
  );
}
