// A page's state lives after the # of its address, so that Back, a reload and a link that is sent on all keep it.

export const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of `state` with `changes`. An empty value takes its key out. */
export function addressOf(changes, state = readState()) {
  return `#${new URLSearchParams(Object.entries({ ...state, ...changes }).filter(([, value]) => value))}`;
}

/** Changes the state in place, without a step in the history and without telling `watchState`. */
export const noteState = (changes) => history.replaceState(null, "", addressOf(changes));

/** Calls `draw` with the state now, and whenever a link, Back or Forward changes it. */
export function watchState(draw) {
  addEventListener("hashchange", () => draw(readState()));
  draw(readState());
}
