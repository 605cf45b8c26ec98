// The token. It is kept in the browser's storage, so that a link opened in a new tab works. A cookie would also go to
// the host's other ports, and with other sites' requests.

// Several consoles may be behind one proxy, each under its own path.
const NAME = `fleet token ${location.pathname}`;
// For a browser that lets the page store nothing.
let unsaved = null;

export const token = {
  get() {
    try {
      return unsaved ?? localStorage.getItem(NAME);
    } catch {
      return null;
    }
  },
  set(value) {
    try {
      localStorage.setItem(NAME, value);
    } catch {
      unsaved = value;
    }
  },
  forget() {
    if (token.get() && !unsaved) localStorage.removeItem(NAME);
    unsaved = null;
  },
};

/** The token in a link that the coordinator printed, or null. */
export function tokenIn(link) {
  const found = link.match(/#token=(.*)$/)?.[1];
  // A "+" is part of the token, and not a space.
  return found == null ? null : new URLSearchParams(`token=${found.replace(/[+&]/g, encodeURIComponent)}`).get("token");
}

export function takeTokenFromAddress() {
  const found = tokenIn(location.hash);
  if (found == null) return;
  if (found) token.set(found);
  history.replaceState(null, "", "#/");
}
