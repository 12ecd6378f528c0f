import { type ReactNode, useState } from "react";
import { parseExactly } from "../api/json";

type Control<T> = { value: T; onChange: (value: T) => void; placeholder?: string; "aria-label"?: string };

export function Field({ label, hint, children }: { label: string; hint?: string; children: ReactNode }) {
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the control is the child
    <label className="field" title={hint}>
      <span>{label}</span>
      {children}
    </label>
  );
}

export function TextInput({ onChange, ...rest }: Control<string>) {
  return (
    <textarea rows={1} spellCheck={false} onChange={(event) => onChange(event.target.value)} {...rest} />
  );
}

export function LineInput({ onChange, ...rest }: Control<string>) {
  return <input spellCheck={false} onChange={(event) => onChange(event.target.value)} {...rest} />;
}

export function Choice({ options, onChange, ...rest }: Control<string> & { options: string[] }) {
  return (
    <select onChange={(event) => onChange(event.target.value)} {...rest}>
      {[...new Set([...options, rest.value])].map((option) => (
        <option key={option} value={option}>
          {option}
        </option>
      ))}
    </select>
  );
}

/** Edits any JSON value; blank means none. Text that does not parse is kept on screen and changes nothing. */
export function JsonInput({ value, onChange, ...rest }: Control<unknown>) {
  const [draft, setDraft] = useState<{ text: string; valid: boolean } | null>(null);

  function type(text: string) {
    try {
      onChange(text.trim() ? parseExactly(text) : undefined);
      setDraft({ text, valid: true });
    } catch {
      setDraft({ text, valid: false });
    }
  }

  return (
    <>
      <textarea
        rows={1}
        className="code"
        spellCheck={false}
        value={draft?.text ?? JSON.stringify(value) ?? ""}
        aria-invalid={draft?.valid === false}
        onChange={(event) => type(event.target.value)}
        onBlur={() => draft?.valid && setDraft(null)}
        {...rest}
      />
      {draft?.valid === false && <small className="invalid">Not applied: this is not JSON.</small>}
    </>
  );
}
