import { Fragment } from "react";

/** A card's name. From afar, a family such as "Habitat: " is set small, and lines may break after "_". */
export function Title({ text }: { text: string }) {
  const family = /^[^:]{1,24}: (?=.)/.exec(text)?.[0] ?? "";
  return (
    <div className="title" title={text}>
      {family && <span className="family">{family}</span>}
      <span className="own">
        {text
          .slice(family.length)
          .split(/(?<=_)/)
          .map((part, index) => (
            <Fragment key={index}>
              {part}
              <wbr />
            </Fragment>
          ))}
      </span>
    </div>
  );
}
