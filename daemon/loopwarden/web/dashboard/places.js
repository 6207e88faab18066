// The page's addresses. They follow "#", so the daemon serves one page and a loop can be bookmarked.

const PAGES = ["loops", "inbox", "health"];

export const loopAddress = (name) => `#/loop?${new URLSearchParams({ name })}`;

export function place() {
  const [, page, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const open = page === "loop" ? new URLSearchParams(query).get("name") : null;
  return open ? { page, open } : { page: PAGES.includes(page) ? page : "overview", open: null };
}

/** The ticket of a link that signs in. It leaves the address bar at once. */
export function takeTicket() {
  const ticket = location.hash.match(/^#ticket=(.*)/)?.[1];
  if (ticket !== undefined) history.replaceState(null, "", location.pathname);
  return ticket;
}
