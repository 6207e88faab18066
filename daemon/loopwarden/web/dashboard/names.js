// Gives loops that share a short name, such as two folders called "shop", names that differ.

/** Each such name gains the part of its full name that sets it apart. `shared` keeps the name it had. */
export function toldApart(loops) {
  return [...Map.groupBy(loops, (loop) => loop.short).values()].flatMap((alike) => {
    if (alike.length === 1) return alike;
    const marks = differences(alike.map(({ loop }) => loop.split(/(?=[/:])/)));
    return alike.map((loop, at) => ({ ...loop, shared: loop.short, short: `${loop.short} (${marks[at]})` }));
  });
}

/** What is left of each name without the pieces that all begin and end with. One piece always stays. */
function differences(names) {
  const common = (at) => names.every((pieces) => pieces.length > 1 && pieces.at(at) === names[0].at(at));
  while (common(-1)) names.forEach((pieces) => pieces.pop());
  while (common(0)) names.forEach((pieces) => pieces.shift());
  return names.map((pieces) => pieces.join("").replace(/^[/:]/, ""));
}
