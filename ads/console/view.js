// Bind the view library. A string in a template only ever becomes a text node or an attribute's value, never markup.

import { useLayoutEffect, useReducer, useState } from "./vendor/hooks.js";
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export { useErrorBoundary, useId, useLayoutEffect, useMemo, useReducer, useRef, useState } from "./vendor/hooks.js";
export { render } from "./vendor/preact.js";
export const html = htm.bind(h);

// A store holds a value outside the components. One that calls `use` is drawn again when the value is set.
export function store(value) {
  const followers = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const follower of followers) follower();
    },
    use() {
      const [, redraw] = useReducer((count) => count + 1, 0);
      useLayoutEffect(() => {
        followers.add(redraw);
        return () => followers.delete(redraw);
      }, []);
      return value;
    },
  };
}

// Hold what the user types over a value, and start afresh whenever that value changes.
export function useDraft(value) {
  const [draft, setDraft] = useState(value);
  useLayoutEffect(() => setDraft(value), [value]);
  return [draft, setDraft];
}
