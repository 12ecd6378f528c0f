import { Section } from "../forms/Section";
import { useRun } from "../state/run";
import { summarise } from "../values/summarise";
import { Value } from "../values/Value";

/** The state after the step on the timeline, with what that step changed marked. */
export function StateAtStep({ prefix = "" }: { prefix?: string }) {
  const record = useRun((run) => run.record);
  const entries = record?.state.filter(({ key }) => key.startsWith(prefix));
  if (!record || !entries?.length) return null;
  return (
    <Section title={`State after step ${record.step}`}>
      <dl className="entries">
        {entries.map(({ key, value, changed, before }) => (
          <div key={key} data-changed={changed}>
            <dt>{key.slice(prefix.length)}</dt>
            <dd>
              <Value value={value} />
              {before !== undefined && summarise(before) !== summarise(value) && (
                <small>was {summarise(before)}</small>
              )}
            </dd>
          </div>
        ))}
      </dl>
    </Section>
  );
}
