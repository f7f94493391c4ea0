// Hold the token, and whatever else must outlive a page but not the sign-in.

import { store } from "./view.js";

const kept = [];

export const token = store(sessionStorage.getItem("token"));

export function sessionStore(initial) {
  const made = store(initial);
  kept.push(() => made.set(initial));
  return made;
}

export function signIn(value) {
  sessionStorage.setItem("token", value);
  token.set(value);
}

export function signOut() {
  sessionStorage.removeItem("token");
  token.set(null);
  for (const forget of kept) forget();
}
