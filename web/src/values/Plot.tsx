interface Props {
  series: number[][][];
  /** Two of "x", "y" and "z". By default, the two along which the points spread most. */
  axes?: string;
  joined?: boolean;
}

/** Points in space, seen along one axis and drawn to scale. */
export function Plot({ series, axes, joined = false }: Props) {
  const all = series.flat();
  const ranges = [0, 1, 2].map((axis) => {
    const values = all.map((point) => point[axis] ?? 0);
    const low = Math.min(...values);
    return { axis, low, span: Math.max(...values) - low };
  });
  const chosen = [...(axes ?? "").toLowerCase()].flatMap((letter) => ranges["xyz".indexOf(letter)] ?? []);
  const widest = ranges.toSorted((a, b) => b.span - a.span).slice(0, 2);
  const [across, up] = chosen.length === 2 ? chosen : widest.sort((a, b) => a.axis - b.axis);
  if (!all.length || !across || !up) return null;

  const margin = Math.max(across.span, up.span) * 0.06 || 1;
  const view = [
    across.low - margin,
    -up.low - up.span - margin,
    across.span + 2 * margin,
    up.span + 2 * margin,
  ];
  const pathOf = (points: number[][]) =>
    points.map(
      (point, i) => `${joined && i ? "L" : "M"}${point[across.axis] ?? 0} ${-(point[up.axis] ?? 0)}h0`,
    );
  return (
    <svg
      className="plot"
      viewBox={view.join(" ")}
      role="img"
      aria-label={joined ? "Trajectory" : "Point cloud"}
    >
      {series.map((points, index) => (
        <path key={index} d={pathOf(points).join("")} />
      ))}
    </svg>
  );
}
