// Show one dialog at a time, and a short notice of what a call has done.

import { route } from "./route.js";
import { sessionStore, token } from "./session.js";
import { html, store, useLayoutEffect, useRef } from "./view.js";

const NOTICE_SECONDS = 6;
const [shown, notice] = [store(null), sessionStore(null)];
let opened = 0;

export const openDialog = (content) => shown.set(html`<div key=${++opened}>${content}</div>`);
export const closeDialog = () => shown.set(null);

export function announce(message) {
  const own = { message };
  notice.set(own);
  setTimeout(() => notice.get() === own && notice.set(null), NOTICE_SECONDS * 1000);
}

export const Overlays = () => [
  shown.use(),
  html`<div class="notice" aria-live="polite">${notice.use()?.message}</div>`,
];

// Make the browser ask before it leaves the console, for as long as `isHeld` is true.
export function useHeldTab(isHeld) {
  useLayoutEffect(() => {
    const ask = (event) => event.preventDefault();
    if (isHeld) addEventListener("beforeunload", ask);
    return () => removeEventListener("beforeunload", ask);
  }, [isHeld]);
}

// A dialog that `isHeld` has a call under way or a result that is shown only once, so only its own button closes it.
export function Dialog({ title, isHeld, isWide, children }) {
  const [element, place] = [useRef(), JSON.stringify([route.use(), token.use()])];
  const openedAt = useRef(place);
  useHeldTab(isHeld);
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog.showModal();
    return () => {
      dialog.close();
      if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
    };
  }, []);
  useLayoutEffect(() => {
    if (place !== openedAt.current && !isHeld) closeDialog();
  }, [place]);
  // A browser closes a dialog on the second Escape even if the first was prevented, so it has to be opened again.
  const onClose = ({ target }) => target.isConnected && (isHeld ? target.showModal() : closeDialog());
  const onCancel = (event) => isHeld && event.preventDefault();
  return html`<dialog ref=${element} aria-label=${title} class=${isWide ? "wide" : null} ...${{ onClose, onCancel }}>
    <h2>${title}</h2>
    ${children}
  </dialog>`;
}
